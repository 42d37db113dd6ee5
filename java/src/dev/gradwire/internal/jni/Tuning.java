package dev.gradwire.internal.jni;

/** What a run changes in LibTorch, for the whole process, while it is open. Immutable. */
public final class Tuning {
  /** Each after the first is as in the core's {@code FastOperators::Precision}. */
  public enum Operators {
    STOCK,
    FAST,
    MIXED,
    MIXED_ANYWHERE
  }

  public final Operators operators;
  public final boolean reportsTime;
  private final long cacheLimit;

  public Tuning(long cacheLimit, boolean fast, boolean mixed, boolean reportsTime) {
    this.cacheLimit = cacheLimit;
    this.reportsTime = reportsTime;
    if (mixed) {
      operators =
          Boolean.getBoolean("gradwire.emulateBfloat16")
              ? Operators.MIXED_ANYWHERE
              : Operators.MIXED;
    } else {
      operators = fast ? Operators.FAST : Operators.STOCK;
    }
  }

  /** Makes the changes, which last until the result is closed or collected. */
  public NativeHandle apply() {
    return new NativeHandle(
        Native.createTuning(cacheLimit, operators.ordinal(), reportsTime), Native::destroyTuning);
  }
}
