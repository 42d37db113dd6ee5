package dev.gradwire;

import java.nio.charset.StandardCharsets;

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

  /** Takes a serialized {@code dev.gradwire.proto.OptimizerSpec}. */
  static native long createWorker(byte[] optimizer);

  static native void destroyWorker(long worker);

  /** Returns the id that steps use for the parameter. */
  static native int declare(long worker, byte[] name);

  /** Applies update number {@code count}, as {@link StepWords} describes it. */
  static native void step(long worker, long count, long[] words, int length);

  static native boolean anyHasGradient(long[] weights);

  /** Returns a new tensor: the sum of the gradients or, given none, of the weights' own. */
  static native long reduce(byte[] name, long[] weights, long[] gradients);

  /** Copies the first weight to the others, and zeroes their gradients. */
  static native void broadcastAndClear(byte[] name, long[] weights);
}
