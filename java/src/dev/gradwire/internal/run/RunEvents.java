package dev.gradwire.internal.run;

import dev.gradwire.internal.djl.UpdateCounts;
import dev.gradwire.internal.jni.ModelWords;
import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.internal.model.Freezing;
import dev.gradwire.proto.RunEvent;
import dev.gradwire.proto.RunEvent.Kind;
import dev.gradwire.proto.RunReport;
import dev.gradwire.proto.RunState;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * Tells the core what the program of a run that saves or exchanges is doing. The core decides what
 * comes of that. Call every method with the step lock held, unless it says otherwise.
 *
 * <p>Whatever a forward pass changes is recorded at the end of each step, and only that record is
 * ever saved. So a checkpoint is right even if it is taken while an exception unwinds a batch.
 */
final class RunEvents {
  /** These two are as in the message {@code Signs}. Any thread may set them. */
  volatile boolean midBatch;

  volatile boolean failed;

  /** Runs each time that the workers have finished together. */
  Consumer<RunReport> afterFinish = report -> {};

  final Options options;
  final NativeRun run;
  final Supplier<ModelWords> model;
  final UpdateCounts counts;
  final RunProgress progress;
  final Freezing freezing;
  private final DeferredSteps deferred;

  /** Null until the first record, and in a run that does not save. */
  private RunState boundary;

  /** Null unless the run is in a cluster. */
  private volatile TrainingThread trainingThread;

  private volatile boolean stepping;

  RunEvents(
      Options options,
      NativeRun run,
      Supplier<ModelWords> model,
      UpdateCounts counts,
      RunProgress progress,
      Freezing freezing,
      DeferredSteps deferred) {
    this.options = options;
    this.run = run;
    this.model = model;
    this.counts = counts;
    this.progress = progress;
    this.freezing = freezing;
    this.deferred = deferred;
    trainingThread = options.inCluster() ? TrainingThread.current() : null;
  }

  void step(Runnable step) {
    failed = true;
    stepping = true;
    try {
      if (options.inCluster()) {
        trainingThread = TrainingThread.current();
        run.tell(
            NativeRun.event(Kind.SET_DATA)
                .setFingerprint(progress.data.fingerprint())
                .setEpoch(progress.data.epochId())
                .setState(freezing.addTo(progress.data.beginStep())));
      }
      step.run();
      if (noteBoundary() && run.wantsRecord()) {
        tell(NativeRun.event(Kind.RECORD), model.get());
      }
    } finally {
      stepping = false;
    }
    midBatch = false;
    failed = false;
  }

  /** Records a state that no step has led to. It has {@code changed} unless it was restored. */
  void record(boolean changed) {
    if (noteBoundary()) {
      tell(NativeRun.event(Kind.RECORD).setChanged(changed), model.get());
    }
  }

  /** Gives the last record what the program has made of its own state since. */
  void recordUserState() {
    if (boundary != null && !boundary.getUserState().equals(progress.userState)) {
      boundary = boundary.toBuilder().setUserState(progress.userState).build();
      tell(NativeRun.event(Kind.RECORD).setChanged(true), model.get());
    }
  }

  boolean keepIfBest(double metric, boolean lowerIsBetter) {
    recordUserState();
    RunEvent.Builder event = NativeRun.event(Kind.KEEP_IF_BEST).setLowerIsBetter(lowerIsBetter);
    event.getStateBuilder().setMetric(metric);
    RunReport report = tell(event, model.get());
    progress.data.afterMeeting(report);
    return report.getIsBest();
  }

  void save() {
    recordUserState();
    tell(NativeRun.event(Kind.SAVE), model.get());
  }

  /** For the events that a run at rest has no need of, when the model may have been closed. */
  RunReport tellUnlessAtRest(RunEvent.Builder event) {
    return run.isAtRest() ? run.tell(event) : tell(event, model.get());
  }

  void end(boolean crashed) {
    RunEvent.Builder event = NativeRun.event(Kind.END);
    event
        .getSignsBuilder()
        .setFailed(failed)
        .setCrashed(crashed)
        .setMidBatch(midBatch)
        .setMidEpoch(progress.data.isMidEpoch());
    tellUnlessAtRest(event);
  }

  /** Ends, and leaves any job. It takes the moments back if a later trainer {@code mayFollow}. */
  void leave(boolean crashed, boolean mayFollow) {
    try {
      end(crashed);
      tellUnlessAtRest(NativeRun.event(Kind.LEAVE).setKeepMoments(mayFollow));
    } finally {
      run.tell(NativeRun.event(Kind.ABANDON));
    }
  }

  /** Runs as the JVM of a worker in a cluster exits, without the step lock. */
  void atExit(Object stepLock, Runnable stop) {
    if (trainingThread.isAtWork() || ExitHook.isSignalled()) {
      stop.run();
    } else if (!stepping) {
      Thread watcher = ExitHook.onSignal(stop);
      try {
        synchronized (stepLock) {
          if (run.isOpen()) {
            leave(trainingThread.hasCrashed(), false);
          }
        }
      } finally {
        watcher.interrupt();
      }
    }
  }

  private boolean noteBoundary() {
    if (options.saves()) {
      boundary = freezing.addTo(progress.save());
    }
    return options.saves();
  }

  private RunReport tell(RunEvent.Builder event, ModelWords tensors) {
    deferred.catchUp();
    if (boundary != null) {
      counts.save(tensors.arraysByName, event.getStateBuilder().mergeFrom(boundary));
    }
    RunReport report = run.tell(event, tensors);
    if (report.getFinished()) {
      afterFinish.accept(report);
      midBatch = false;
      failed = false;
      progress.data.closeEpochs();
    }
    return report;
  }
}
