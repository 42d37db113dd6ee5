package dev.gradwire.internal.run;

import dev.gradwire.internal.jni.ModelWords;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.internal.model.Freezing;
import dev.gradwire.proto.RunState;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Ends a run that compresses or is in a cluster. DJL closes a trainer in the same way after success
 * and after an exception, so a worker that closes in the middle of a batch or an epoch counts as
 * failed, unless all that still train do the same. Call every method with the step lock held,
 * unless it says otherwise.
 */
final class Membership {
  private static final Logger logger = LoggerFactory.getLogger(Membership.class);

  private final Options options;
  private final NativeRun run;
  private final Supplier<ModelWords> model;
  private final RunProgress progress;
  private final Freezing freezing;
  private final Resumer resumer;
  private final Checkpoints checkpoints;

  /** Whether a forward pass for training has run since the last step. */
  volatile boolean midBatch;

  /** Whether a step or a fit has thrown since the last step. */
  volatile boolean failed;

  /** Runs each time that the workers have finished together. */
  Runnable afterFinish = () -> {};

  /** Null unless the run is in a cluster. */
  private volatile TrainingThread trainingThread;

  private volatile boolean stepping;

  private boolean finished;
  private boolean left;

  /** Whether it has left since its last step. One that is alone may still step again. */
  private boolean resting;

  /** {@code checkpoints} is null without a folder. */
  Membership(
      Options options,
      NativeRun run,
      Supplier<ModelWords> model,
      RunProgress progress,
      Freezing freezing,
      Resumer resumer,
      Checkpoints checkpoints) {
    this.options = options;
    this.run = run;
    this.model = model;
    this.progress = progress;
    this.freezing = freezing;
    this.resumer = resumer;
    this.checkpoints = checkpoints;
    trainingThread = options.inCluster() ? TrainingThread.current() : null;
  }

  void step(Runnable step) {
    finished = false;
    resting = false;
    failed = true;
    stepping = true;
    if (options.inCluster()) {
      trainingThread = TrainingThread.current();
      Native.setData(
          run.handle(),
          progress.data.fingerprint(),
          progress.data.epochId(),
          freezing.addTo(progress.data.beginStep()).toByteArray());
    }
    try {
      step.run();
    } finally {
      stepping = false;
    }
    midBatch = false;
    failed = false;
  }

  /** Returns whether this worker had lost its job between steps, and has joined it again. */
  boolean recover() {
    if (left || !run.recover(model.get())) {
      return false;
    }
    resumer.afterStep();
    if (checkpoints != null) {
      checkpoints.begin();
    }
    return true;
  }

  /** Waits for the others, saves what is unsaved, and makes the last exchange. */
  void finish() {
    if (left || !resumer.hasStarted()) {
      return;
    }
    if (options.inCluster()) {
      logger.info(
          "This is {}. It has finished at step {}, and is waiting for the others.",
          options.cluster,
          progress.steps);
    }
    try {
      if (checkpoints == null) {
        run.finish(model.get(), RunState.getDefaultInstance(), false);
      } else {
        checkpoints.finishWith(run::finish);
      }
    } finally {
      resumer.takeReport();
    }
    run.mark();
    afterFinish.run();
    finished = true;
    midBatch = false;
    failed = false;
    progress.data.closeEpochs();
  }

  /** Finishes or, if the program is evidently failing, has the job save and leaves. */
  void end() {
    if (left || resting || finished && !midBatch && !failed || !resumer.hasStarted()) {
      return;
    }
    if (options.inCluster() && (failed || isInDoubt() && !Native.allCloseAlike(run.handle()))) {
      logger.warn(
          "This is {}. It is closing in the middle of a batch or an epoch, which the other workers"
              + " take for a failure. To stop early on purpose, first call Gradwire.finish.",
          options.cluster);
      abandon(
          "it closed in the middle of a batch or an epoch, probably on an exception; see its log");
      return;
    }
    finish();
  }

  private boolean isInDoubt() {
    return midBatch || progress.data.isMidEpoch() || model.get().hasGradient();
  }

  /**
   * Ends, and then serves this worker's shard until the others have ended too. It takes the moments
   * back from the shards if a later trainer {@code mayFollow}.
   */
  void leave(boolean mayFollow) {
    try {
      end();
      if (!left && !resting && resumer.hasStarted()) {
        resting = true;
        run.leave(model.get(), mayFollow);
      }
    } finally {
      if (options.inCluster()) {
        abandon("it could not finish; see its log");
      }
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
          if (trainingThread.hasCrashed() && !finished && resumer.hasStarted()) {
            abandon("its training thread ended with an exception; see its log");
          }
          leave(false);
        }
      } finally {
        watcher.interrupt();
      }
    }
  }

  private void abandon(String reason) {
    if (!left) {
      left = true;
      Native.abandon(run.handle(), Native.utf8(reason));
      resumer.takeReport();
    }
  }
}
