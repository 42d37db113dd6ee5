package dev.gradwire;

/** Runs an action as the JVM exits, unless it is cancelled first, and waits only so long for it. */
final class ExitHook {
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

  void cancel() {
    try {
      Runtime.getRuntime().removeShutdownHook(hook);
    } catch (IllegalStateException e) {
      // The JVM is already exiting, and the action will find nothing to do.
    }
  }
}
