package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.internal.jni.TensorFiles;
import java.lang.ref.Reference;
import java.util.Objects;

/**
 * A way to compress numbers, for an array alone or as part of a {@link Compression}.
 *
 * <pre>{@code
 * byte[] message = Codec.topK(0.01, Codec.Precision.BF16).encode(gradient, 0);
 * NDArray sparse = Codec.decode(manager, message);
 * }</pre>
 *
 * <p>A factory throws {@link GradwireException} for a setting that is out of range. Immutable.
 */
public final class Codec {
  /** What each value is rounded to. */
  public enum Precision {
    /** No rounding. */
    FP32,
    /** IEEE half precision, which stops at 65,504. */
    FP16,
    /** The upper half of a float32. */
    BF16,
    /** 8 bits, with a scale and a zero point for each block of 256. */
    INT8,
    /** The same in 4 bits. */
    INT4,
    /** One bit, which stands for the mean magnitude of up to 65,536 values. */
    SIGN,
    /** Two bits, which stand for one of two magnitudes that are fitted to the values. */
    INT2
  }

  private final String spec;

  private Codec(String spec) {
    this.spec = spec;
  }

  /**
   * Reads a codec's spec, in which case and spaces do not matter.
   *
   * @param spec such as {@code topk:0.01,values=bf16}
   * @return the codec
   * @throws GradwireException naming the mistake and the choices
   */
  public static Codec parse(String spec) {
    Objects.requireNonNull(spec, "spec");
    NativeLoader.load();
    return new Codec(Native.text(Native.codecSpec(Native.utf8(spec))));
  }

  /**
   * Returns the codec that changes nothing.
   *
   * @return the codec
   */
  public static Codec exact() {
    return parse("exact");
  }

  /**
   * Returns a codec that sends every value, rounded.
   *
   * @param precision what to round to
   * @return the codec
   */
  public static Codec lowPrecision(Precision precision) {
    return precision == Precision.FP32 ? exact() : parse(precision.name());
  }

  /**
   * Returns a codec that keeps the values with the largest magnitudes.
   *
   * @param share above 0 and at most 1
   * @param values what the kept values are rounded to
   * @return the codec
   */
  public static Codec topK(double share, Precision values) {
    return parse("topk:" + share + ",values=" + values.name());
  }

  /**
   * Returns a codec that keeps a random subset of the values, scaled to be unbiased.
   *
   * @param share above 0 and at most 1
   * @param values what the kept values are rounded to
   * @return the codec
   */
  public static Codec randomK(double share, Precision values) {
    return parse("randomk:" + share + ",values=" + values.name());
  }

  /**
   * Returns a codec that keeps the values whose magnitudes are above a threshold.
   *
   * @param threshold at least 0
   * @param values what the kept values are rounded to
   * @return the codec
   */
  public static Codec threshold(double threshold, Precision values) {
    return parse("threshold:" + threshold + ",values=" + values.name());
  }

  /**
   * Returns a codec with which a run sends each matrix as one factor of low rank. It cannot encode
   * an array by itself.
   *
   * @param rank from 1 to 1,024
   * @param values what the factors and the vectors are rounded to: FP32, BF16, INT8 or INT4
   * @return the codec
   */
  public static Codec lowRank(int rank, Precision values) {
    return parse("lowrank:" + rank + ",values=" + values.name());
  }

  /**
   * Returns stochastic quantization, with the 2-norm and buckets of 512.
   *
   * @param levels up to 32,767, or 0 for exact values
   * @return the codec
   */
  public static Codec qsgd(int levels) {
    return parse("qsgd:" + levels);
  }

  /**
   * Returns stochastic quantization.
   *
   * @param levels up to 32,767, or 0 for exact values
   * @param norm the p of the p-norm, at least 1, or infinity for the largest magnitude
   * @param bucket how many values share a norm
   * @return the codec
   */
  public static Codec qsgd(int levels, double norm, long bucket) {
    String name = norm == Double.POSITIVE_INFINITY ? "max" : Double.toString(norm);
    return parse("qsgd:" + levels + ",norm=" + name + ",bucket=" + bucket);
  }

  /**
   * Decodes what any codec has encoded, in Java or C++.
   *
   * @param manager owns the array, and gives its device
   * @param message the bytes of a {@link dev.gradwire.proto.CompressedTensor}
   * @return a new array
   * @throws GradwireException if the message is bad, or beyond the default limits
   */
  public static NDArray decode(NDManager manager, byte[] message) {
    return decode(manager, message, ReadLimits.defaults());
  }

  /**
   * Decodes within limits of the caller's.
   *
   * @param manager owns the array, and gives its device
   * @param message the bytes of a {@link dev.gradwire.proto.CompressedTensor}
   * @param limits what to accept
   * @return a new array
   */
  public static NDArray decode(NDManager manager, byte[] message, ReadLimits limits) {
    Objects.requireNonNull(message, "message");
    TensorFiles.prepare(manager);
    return TensorFiles.adopt(manager, Native.decompress(message, limits.toWords()));
  }

  /**
   * Compresses an array.
   *
   * @param array dense and floating
   * @param seed with the values, all that the bytes depend on
   * @return the bytes of a {@link dev.gradwire.proto.CompressedTensor}
   * @throws GradwireException if the array holds a NaN or an infinity
   */
  public byte[] encode(NDArray array, long seed) {
    return compress(array, seed, 0);
  }

  /**
   * Compresses an array plus a residual, and leaves in the residual what was not sent.
   *
   * @param array dense and floating
   * @param seed another for each call, if the codec is random
   * @param residual of the same shape, and zeros at first. It is float32, or float64 for such an
   *     array. A failure leaves it as it was.
   * @return the bytes of a {@link dev.gradwire.proto.CompressedTensor}
   */
  public byte[] encode(NDArray array, long seed, NDArray residual) {
    try {
      return compress(array, seed, Handles.of("residual", residual));
    } finally {
      Reference.reachabilityFence(residual);
    }
  }

  /** Returns the spec, as {@link #parse} reads it. */
  @Override
  public String toString() {
    return spec;
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Codec && spec.equals(((Codec) other).spec);
  }

  @Override
  public int hashCode() {
    return spec.hashCode();
  }

  private byte[] compress(NDArray array, long seed, long residual) {
    try {
      return Native.compress(Native.utf8(spec), Handles.of("array", array), seed, residual);
    } finally {
      Reference.reachabilityFence(array);
    }
  }
}
