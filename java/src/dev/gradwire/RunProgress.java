package dev.gradwire;

import dev.gradwire.proto.RunState;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The Java half of how far a run has come. It changes under the step lock. */
final class RunProgress {
  volatile long steps;
  volatile long skippedSteps;
  final DataPositions data;

  /** See {@link ListenerState}. */
  final Map<String, Double> listeners = new ConcurrentHashMap<>();

  private boolean listenersToRestore;

  RunProgress(DataPositions data) {
    this.data = data;
  }

  RunState save() {
    return RunState.newBuilder()
        .setStep(steps)
        .setSkippedSteps(skippedSteps)
        .addAllData(data.save())
        .setJavaRandom(JavaRandom.capture())
        .putAllListeners(listeners)
        .build();
  }

  /** Takes a checkpoint's state. {@code rewindLibTorch} gives LibTorch its random state again. */
  void restore(RunState state, Runnable rewindLibTorch) {
    steps = state.getStep();
    skippedSteps = state.getSkippedSteps();
    listeners.putAll(state.getListenersMap());
    listenersToRestore = true;
    Runnable rewindJava =
        () -> {
          if (state.hasJavaRandom()) {
            JavaRandom.restore(state.getJavaRandom());
          }
        };
    rewindJava.run();
    // On its way back to its position the program may draw random numbers, as in validating.
    data.restore(
        state.getDataList(),
        () -> {
          if (steps == state.getStep()) {
            rewindJava.run();
            rewindLibTorch.run();
          }
        });
  }

  /** Returns true once after a restore. */
  boolean takeListenersToRestore() {
    boolean result = listenersToRestore;
    listenersToRestore = false;
    return result;
  }
}
