package dev.gradwire;

import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;

/**
 * The memory that Gradwire keeps for the engine's CPU arrays, so that each batch need not get it
 * from the system again. There is one cache for the process, and it is on while a trainer has
 * Gradwire; see {@link Gradwire.Builder#optTensorCache}. Safe for concurrent use.
 */
public final class TensorCache {
  private TensorCache() {}

  /**
   * Returns the bytes of the arrays that lie in the cache's memory now.
   *
   * @return the bytes
   */
  public static long getUsedBytes() {
    return read()[0];
  }

  /**
   * Returns the bytes that are kept for later arrays.
   *
   * @return the bytes
   */
  public static long getIdleBytes() {
    return read()[1];
  }

  /**
   * Returns the bytes that the cache has taken from the system so far, even if it has given them
   * back. If they grow with every batch, its limit is too low.
   *
   * @return the bytes
   */
  public static long getFreshBytes() {
    return read()[2];
  }

  /** Gives the idle memory back to the system now. */
  public static void release() {
    NativeLoader.load();
    Native.releaseTensorCache();
  }

  private static long[] read() {
    NativeLoader.load();
    long[] bytes = new long[3];
    Native.readTensorCache(bytes);
    return bytes;
  }
}
