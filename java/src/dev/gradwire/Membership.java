package dev.gradwire;

import dev.gradwire.proto.RunState;
import java.util.Arrays;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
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

  private volatile Thread trainingThread = Thread.currentThread();
  private volatile boolean stepping;

  /** Open before the first step and after finishing, when a worker has nothing to save. */
  private volatile CountDownLatch unfinished = new CountDownLatch(0);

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
  }

  /** Runs a step, and stops the worker after it if it has saved on being told to. */
  void step(Runnable step) {
    trainingThread = Thread.currentThread();
    finished = false;
    resting = false;
    failed = true;
    stepping = true;
    if (unfinished.getCount() == 0) {
      unfinished = new CountDownLatch(1);
    }
    if (options.inCluster()) {
      Native.setData(
          run.handle(),
          progress.data.fingerprint(),
          freezing.addTo(progress.data.beginStep()).toByteArray());
    }
    try {
      step.run();
    } finally {
      stepping = false;
    }
    midBatch = false;
    failed = false;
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
      unfinished.countDown();
      resumer.takeReport();
    }
    run.mark();
    finished = true;
    midBatch = false;
    failed = false;
    progress.data.closeEpochs();
  }

  /** Finishes or, if the program is evidently failing, leaves at once. */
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
    try {
      if (!unfinished.await(options.timeout().toMillis(), TimeUnit.MILLISECONDS)) {
        logger.error("This worker was told to stop, but no step came at which the job could save.");
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private void abandon(String reason) {
    if (!left) {
      left = true;
      Native.abandon(run.handle(), Native.utf8(reason));
    }
    unfinished.countDown();
  }
}
