package dev.gradwire.internal.run;

/** Runs an action as the JVM exits, unless it is cancelled first, and waits only so long for it. */
final class ExitHook {
  private static final long SIGNAL_POLL_MILLIS = 200;

  private final Thread hook;

  ExitHook(Runnable action, long timeoutMillis) {
    // The action needs the step lock, which the thread that called System.exit may hold.
    Thread worker = new Thread(action, "gradwire-checkpoint");
    worker.setDaemon(true);
    hook =
        new Thread(
            () -> {
              worker.start();
              try {
                worker.join(timeoutMillis);
              } catch (InterruptedException e) {
                Thread.currentThread().interrupt();
              }
            },
            "gradwire-exit");
    Runtime.getRuntime().addShutdownHook(hook);
  }

  /** Whether the JVM has been told to stop. The thread that it starts for that never returns. */
  static boolean isSignalled() {
    return Thread.getAllStackTraces().keySet().stream()
        .anyMatch(thread -> thread.getName().matches("SIG(TERM|INT|HUP) handler"));
  }

  /** A JVM that is exiting already starts no hook for a signal. Interrupt the result to stop. */
  static Thread onSignal(Runnable action) {
    Thread watcher =
        new Thread(
            () -> {
              try {
                while (!isSignalled()) {
                  Thread.sleep(SIGNAL_POLL_MILLIS);
                }
                action.run();
              } catch (InterruptedException e) {
                Thread.currentThread().interrupt();
              }
            },
            "gradwire-signal");
    watcher.setDaemon(true);
    watcher.start();
    return watcher;
  }

  void cancel() {
    try {
      Runtime.getRuntime().removeShutdownHook(hook);
    } catch (IllegalStateException e) {
      // The JVM is already exiting, and the action will find nothing to do.
    }
  }
}
