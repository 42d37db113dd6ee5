package dev.gradwire;

import dev.gradwire.proto.RunState;
import java.util.Arrays;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Ends a run that compresses or is in a cluster. DJL closes a trainer in the same way after success
 * and after an exception, so this tells the two apart by whether a batch or an epoch is under way.
 * Call every method with the step lock held, unless it says otherwise.
 */
final class Membership {
  private static final Logger logger = LoggerFactory.getLogger(Membership.class);

  private final Options options;
  private final NativeRun run;
  private final Supplier<ModelWords> model;
  private final RunProgress progress;
  private final Resumer resumer;
  private final Checkpoints checkpoints;

  /** Whether a forward pass for training has run since the last step, or a fit has thrown. */
  volatile boolean midBatch;

  private volatile Thread trainingThread = Thread.currentThread();
  private volatile boolean stepping;
  private volatile boolean unfinished;
  private volatile boolean toldToStop;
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
      Resumer resumer,
      Checkpoints checkpoints) {
    this.options = options;
    this.run = run;
    this.model = model;
    this.progress = progress;
    this.resumer = resumer;
    this.checkpoints = checkpoints;
  }

  /** Runs a step, and stops the worker after it if it has saved on being told to. */
  void step(Runnable step) {
    trainingThread = Thread.currentThread();
    finished = false;
    resting = false;
    midBatch = true;
    stepping = true;
    unfinished = true;
    if (options.inCluster()) {
      Native.setData(
          run.handle(), progress.data.fingerprint(), progress.data.beginStep().toByteArray());
    }
    try {
      step.run();
    } finally {
      stepping = false;
    }
    midBatch = false;
    if (toldToStop && checkpoints != null && run.mustSaveNow()) {
      try {
        checkpoints.await();
      } finally {
        abandon("it was told to stop, as by SIGTERM");
      }
      throw new GradwireException(
          "this worker was told to stop, and the job has saved step " + progress.steps);
    }
  }

  /** Returns whether this worker had lost its job between steps, and has joined it again. */
  boolean recover() {
    if (left || !run.recover(model.get())) {
      return false;
    }
    resumer.afterStep();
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
      unfinished = false;
      resumer.takeReport();
    }
    run.mark();
    finished = true;
    midBatch = false;
    progress.data.closeEpochs();
  }

  /** Finishes or, if the program is evidently failing, leaves at once. */
  void end() {
    if (left || resting || finished && !midBatch || !resumer.hasStarted()) {
      return;
    }
    if (options.inCluster()
        && (midBatch || progress.data.isMidEpoch() || model.get().hasGradient())) {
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

  /** Ends, and then serves this worker's shard until the others have ended too. */
  void leave() {
    try {
      end();
      if (!left && !resting && resumer.hasStarted()) {
        resting = true;
        run.leave(model.get());
      }
    } finally {
      if (options.inCluster()) {
        abandon("it could not finish; see its log");
      }
    }
  }

  /** Runs as the JVM exits, without the step lock. */
  void atExit(Object stepLock) {
    Thread thread = trainingThread;
    boolean exiting =
        Arrays.stream(thread.getStackTrace())
            .anyMatch(frame -> frame.getClassName().equals("java.lang.Shutdown"));
    if (thread.isAlive() && !exiting) {
      awaitCheckpoint();
    } else if (!stepping) {
      synchronized (stepLock) {
        leave();
      }
    }
  }

  private void awaitCheckpoint() {
    if (checkpoints == null) {
      return;
    }
    toldToStop = true;
    run.requestCheckpoint();
    long start = System.nanoTime();
    // Before its first step and after finishing, a worker has nothing to save.
    while (unfinished) {
      if ((System.nanoTime() - start) / 1_000_000 > options.timeout().toMillis()) {
        logger.error("This worker was told to stop, but no step came at which the job could save.");
        return;
      }
      LockSupport.parkNanos(10_000_000);
    }
  }

  private void abandon(String reason) {
    if (!left) {
      left = true;
      Native.abandon(run.handle(), Native.utf8(reason));
    }
    unfinished = false;
  }
}
