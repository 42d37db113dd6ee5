package dev.gradwire;

/** What {@link Wire} accepts from one message or file. Immutable. */
public final class ReadLimits {
  /** Stands for the native core's own default. */
  private static final long UNSET = -1;

  private final long maxBytes;
  private final long maxTensors;
  private final long maxHeaderBytes;

  private ReadLimits(long maxBytes, long maxTensors, long maxHeaderBytes) {
    this.maxBytes = maxBytes;
    this.maxTensors = maxTensors;
    this.maxHeaderBytes = maxHeaderBytes;
  }

  /**
   * Returns the limits that apply when none are given.
   *
   * @return 64 GiB of data, a million tensors, and a header of 16 MiB
   */
  public static ReadLimits defaults() {
    return new ReadLimits(UNSET, UNSET, UNSET);
  }

  /**
   * Sets the limit {@code max_bytes}.
   *
   * @param bytes the most data, as it is stored, of all tensors together
   * @return new limits
   */
  public ReadLimits withMaxBytes(long bytes) {
    return new ReadLimits(checked(bytes), maxTensors, maxHeaderBytes);
  }

  /**
   * Sets the limit {@code max_tensors}.
   *
   * @param count the most tensors in a file
   * @return new limits
   */
  public ReadLimits withMaxTensors(long count) {
    return new ReadLimits(maxBytes, checked(count), maxHeaderBytes);
  }

  /**
   * Sets the limit {@code max_header_bytes}.
   *
   * @param bytes the largest JSON header of a safetensors file
   * @return new limits
   */
  public ReadLimits withMaxHeaderBytes(long bytes) {
    return new ReadLimits(maxBytes, maxTensors, checked(bytes));
  }

  boolean allowsMessageOf(int bytes) {
    return maxBytes == UNSET || bytes <= maxBytes;
  }

  long[] toWords() {
    return new long[] {maxBytes, maxTensors, maxHeaderBytes};
  }

  private static long checked(long limit) {
    if (limit < 0) {
      throw new IllegalArgumentException("a limit must not be negative, but is " + limit);
    }
    return limit;
  }
}
