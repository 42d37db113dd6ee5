package dev.gradwire.internal.jni;

/** What a run changes in LibTorch, for the whole process, while it is open. Immutable. */
public final class Tuning {
  private final long cacheLimit;
  private final boolean fastOperators;

  public Tuning(long cacheLimit, boolean fastOperators) {
    this.cacheLimit = cacheLimit;
    this.fastOperators = fastOperators;
  }

  /** Makes the changes, which last until the result is closed or collected. */
  public NativeHandle apply() {
    return new NativeHandle(Native.createTuning(cacheLimit, fastOperators), Native::destroyTuning);
  }
}
