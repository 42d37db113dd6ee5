package dev.gradwire.internal.run;

import java.util.Arrays;

/** A thread that takes steps, and how it has ended, which a shutdown hook is not told. */
final class TrainingThread implements Thread.UncaughtExceptionHandler {
  private final Thread thread = Thread.currentThread();
  private final Thread.UncaughtExceptionHandler next = thread.getUncaughtExceptionHandler();
  private volatile boolean crashed;

  private TrainingThread() {}

  static TrainingThread current() {
    Thread thread = Thread.currentThread();
    if (!(thread.getUncaughtExceptionHandler() instanceof TrainingThread)) {
      thread.setUncaughtExceptionHandler(new TrainingThread());
    }
    return (TrainingThread) thread.getUncaughtExceptionHandler();
  }

  /** Whether it is alive, and has not called {@code System.exit}. */
  boolean isAtWork() {
    return Arrays.stream(thread.getStackTrace())
            .noneMatch(frame -> frame.getClassName().equals("java.lang.Shutdown"))
        && thread.isAlive();
  }

  boolean hasCrashed() {
    return crashed;
  }

  @Override
  public void uncaughtException(Thread ended, Throwable cause) {
    crashed = true;
    next.uncaughtException(ended, cause);
  }
}
