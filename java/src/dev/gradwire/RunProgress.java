package dev.gradwire;

import dev.gradwire.proto.RunReport;
import dev.gradwire.proto.RunState;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.ObjIntConsumer;

/** The Java half of how far a run has come. It changes under the step lock. */
final class RunProgress {
  volatile long steps;
  volatile long skippedSteps;
  volatile ByteCounts bytes = ByteCounts.NONE;

  /** The steps that the core has tried, if the run exchanges. */
  long attempts;

  final DataPositions data;

  /** See {@link ListenerState}. */
  final Map<String, Double> listeners = new ConcurrentHashMap<>();

  private boolean listenersToRestore;

  /** Takes a cursor, and the first epoch of a fit, to where the last step has moved the run. */
  private ObjIntConsumer<DataPositions.Cursor> move;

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

  /** Takes the state that a run starts from. {@code rewindLibTorch} rewinds its generators. */
  void restore(RunReport report, Runnable rewindLibTorch) {
    RunState state = takeSteps(report);
    if (report.getJoinedLate()) {
      data.skip(report.getAttempts());
    } else {
      data.restore(state, takeRest(state, rewindLibTorch), false);
    }
  }

  /** Takes the state that a step has moved the run to. Only a fit can follow that in the data. */
  void move(RunReport report, long attemptsBefore, Runnable rewindLibTorch) {
    RunState state = takeSteps(report);
    move =
        (cursor, firstEpoch) -> {
          if (report.getJoinedLate()) {
            // The interrupted step has already taken a batch.
            cursor.reopenEpoch(report.getAttempts() - attemptsBefore - 1);
          } else {
            data.restore(state, takeRest(state, rewindLibTorch), true);
            cursor.goBackTo(firstEpoch);
          }
        };
  }

  /** Returns whether the last step has moved the run, and if so moves the cursor. */
  boolean followMove(DataPositions.Cursor cursor, int firstEpoch) {
    ObjIntConsumer<DataPositions.Cursor> pending = move;
    forgetMove();
    if (pending != null) {
      pending.accept(cursor, firstEpoch);
    }
    return pending != null;
  }

  void forgetMove() {
    move = null;
  }

  private RunState takeSteps(RunReport report) {
    steps = report.getRun().getStep();
    skippedSteps = report.getRun().getSkippedSteps();
    return report.getRun();
  }

  /** Returns what to run when the program is back at its position in the data. */
  private Runnable takeRest(RunState state, Runnable rewindLibTorch) {
    listeners.putAll(state.getListenersMap());
    listenersToRestore = true;
    Runnable rewindJava =
        () -> {
          if (state.hasJavaRandom()) {
            JavaRandom.restore(state.getJavaRandom());
          }
        };
    rewindJava.run();
    // On its way there it may draw random numbers, as in validating.
    return () -> {
      if (steps == state.getStep()) {
        rewindJava.run();
        rewindLibTorch.run();
      }
    };
  }

  /** Returns true once after a restore. */
  boolean takeListenersToRestore() {
    boolean result = listenersToRestore;
    listenersToRestore = false;
    return result;
  }
}
