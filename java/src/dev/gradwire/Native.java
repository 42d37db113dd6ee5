package dev.gradwire;

import java.nio.charset.StandardCharsets;
import java.util.Collection;

/**
 * Every native method, bound by cc/jni when {@link NativeLoader} loads the library.
 *
 * <p>Callers pass no nulls, keep the arrays behind tensor handles open, and make one call at a time
 * on a worker. A failure is a {@link GradwireException}.
 */
final class Native {
  private Native() {}

  static byte[] utf8(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }

  static byte[][] utf8(Collection<String> texts) {
    return texts.stream().map(Native::utf8).toArray(byte[][]::new);
  }

  /** Takes a serialized {@code dev.gradwire.proto.OptimizerSpec}. */
  static native long createWorker(byte[] optimizer);

  static native void destroyWorker(long worker);

  /** Returns the id that steps use for the parameter. */
  static native int declare(long worker, byte[] name);

  /** Takes a serialized {@code RunSpec}. The run keeps the worker's state alive. */
  static native long createRun(long worker, byte[] spec);

  static native void destroyRun(long run);

  /**
   * Applies update number {@code count}; {@link NativeRun} writes the words. If the gradients are
   * measured, {@code measured} gets their norm, or NaN for a skipped step, and the clip factor.
   */
  static native void step(
      long run, long count, long[] words, int length, boolean measureOnly, double[] measured);

  static native void mark(long run, long[] words, int length);

  /** Takes {@link ModelWords}, and returns a serialized {@code ResumeReport}. */
  static native byte[] resume(long run, byte[][] names, long[] words, int length, boolean tooLate);

  static native void rewindRandom(long run);

  /** Takes {@link ModelWords} and a serialized {@code RunState}. */
  static native void startSaving(long run, byte[][] names, long[] words, int length, byte[] state);

  /** Returns whether no write is in progress, and throws if the last one failed. */
  static native boolean finishSaving(long run, boolean wait);

  static native long[] split(long tensor, int parts, int dimension);

  static native long[] shard(long tensor, long rows);

  static native long merge(long[] parts, int dimension);

  static native double norm(byte[][] names, long[] tensors);

  static native double clip(byte[][] names, long[] tensors, double maxNorm, boolean eachAlone);

  static native long reducePrecision(long tensor, int bits, boolean bfloat);

  static native long createAverager();

  static native void destroyAverager(long averager);

  static native void addToAverage(
      long averager, byte[] worker, byte[][] names, long[] tensors, double weight);

  static native long[] average(long averager, byte[][] names);

  static native boolean anyHasGradient(long[] weights);

  /** Returns a new tensor: the scaled sum of the gradients or, given none, of the weights' own. */
  static native long reduce(byte[] name, long[] weights, long[] gradients, double scale);

  /** Copies the first weight to the others, and zeroes their gradients. */
  static native void broadcastAndClear(byte[] name, long[] weights);

  /** Takes the number of a {@code dev.gradwire.proto.ElementType}, or 0 for the tensor's own. */
  static native byte[] serialize(long tensor, int storedAs);

  /** Returns a new tensor, or {@link Handles#NO_TENSOR} if the message holds strings. */
  static native long deserialize(byte[] message, long[] limits);

  /** Atomically writes a tensor file or a safetensors file. */
  static native void writeTensors(byte[] path, boolean safetensors, byte[][] names, long[] tensors);

  /** Returns a file's named tensors, for the three methods below. */
  static native long readTensors(byte[] path, boolean safetensors, long[] limits);

  /** Returns null once all are taken. */
  static native byte[] firstTensorName(long tensors);

  static native long takeFirstTensor(long tensors);

  static native void destroyTensors(long tensors);
}
