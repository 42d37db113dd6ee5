package dev.gradwire.internal.run;

import com.google.protobuf.ByteString;
import dev.gradwire.internal.data.DataPositions;
import dev.gradwire.internal.data.JavaRandom;
import dev.gradwire.internal.djl.ListenerState;
import dev.gradwire.proto.DataPosition;
import dev.gradwire.proto.RunReport;
import dev.gradwire.proto.RunState;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * How far a run has come: the core's counts, and the place in the data. It changes under the step
 * lock.
 */
public final class RunProgress {
  public volatile long steps;
  public volatile long skippedSteps;

  public volatile boolean joinedLate;

  public volatile ByteString userState = ByteString.EMPTY;
  public final DataPositions data;

  /** See {@link ListenerState}. */
  final Map<String, Double> listeners = new ConcurrentHashMap<>();

  private boolean listenersToRestore;

  /** Takes the data's positions to where the run has last been moved. */
  private Runnable move;

  private List<DataPosition> movedData;
  private boolean moveJoinsOthers;
  private int movesFollowed;

  RunProgress(DataPositions data) {
    this.data = data;
  }

  RunState save() {
    return RunState.newBuilder()
        .addAllData(hasJustMoved() ? movedData : data.save())
        .setJavaRandom(JavaRandom.capture())
        .putAllListeners(listeners)
        .setUserState(userState)
        .build();
  }

  /** Takes the state that a run starts from. {@code rewindLibTorch} rewinds its generators. */
  void restore(RunReport report, Runnable rewindLibTorch) {
    RunState state = takeSteps(report);
    joinedLate = report.getJoinedLate();
    data.restore(report, takeRest(state, rewindLibTorch), joinedLate);
  }

  /** Takes the state that rejoining has moved the run to. The data's positions stay for now. */
  void move(RunReport report, Runnable rewindLibTorch) {
    RunState state = takeSteps(report);
    movedData = state.getDataList();
    moveJoinsOthers = report.getJoinedLate();
    move = () -> data.restore(report, takeRest(state, rewindLibTorch), true);
  }

  boolean hasJustMoved() {
    return move != null;
  }

  /** Moves the data's positions to where the run has just been moved. */
  void followMove() {
    Runnable pending = move;
    forgetMove();
    pending.run();
    movesFollowed++;
  }

  /**
   * Follows a move to where the other workers are. A loop of the program's own can do that, but
   * cannot go back to a checkpoint. Returns a number that changes with each move that is followed.
   */
  int catchUp() {
    if (hasJustMoved() && moveJoinsOthers) {
      followMove();
    }
    return movesFollowed;
  }

  void forgetMove() {
    move = null;
  }

  private RunState takeSteps(RunReport report) {
    steps = report.getRun().getStep();
    skippedSteps = report.getRun().getSkippedSteps();
    if (!report.getJoinedLate()) {
      userState = report.getRun().getUserState();
    }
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
