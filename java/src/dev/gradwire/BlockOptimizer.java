package dev.gradwire;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.proto.Gathered;
import java.util.List;
import java.util.OptionalDouble;
import java.util.concurrent.ExecutorService;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Trains the parameters of a block, for a program that has no {@code Trainer}.
 *
 * <pre>{@code
 * try (BlockOptimizer optimizer = gradwire.newOptimizer(block, Optimizer.adam().build())) {
 *   // For each batch: run forward and backward, and then
 *   optimizer.step();
 * }
 * }</pre>
 *
 * <p>Safe for concurrent use.
 */
public final class BlockOptimizer implements AutoCloseable {
  private static final Logger logger = LoggerFactory.getLogger(BlockOptimizer.class);

  private final BlockState state;
  private final Optimizer optimizer;
  private final Options options;
  private final Placement placement;
  private final Updater updater;
  private final CloseWatch watch;
  private final ParameterTable parameters;
  private final Freezing freezing;
  private final NativeRun run;
  private final RunProgress progress;
  private final Consumer<BlockOptimizer> onClose;

  /** Each is null in a run whose options do not need it. */
  private final Resumer resumer;

  private final Checkpoints checkpoints;
  private final Membership membership;
  private final ExitHook exitHook;

  /** Null without a trainer. */
  private ModelSaver saver;

  /** See {@link Updater#findLostMoments}. A job takes them away as it starts. */
  private Update lostBeforeJob;

  private volatile boolean begun;
  private volatile boolean stepped;
  private boolean stepping;
  private boolean exiting;
  private boolean closed;

  BlockOptimizer(
      Block block,
      Optimizer optimizer,
      Options options,
      Placement placement,
      DataPositions data,
      Consumer<BlockOptimizer> onClose) {
    boolean saves = options.saves();
    if (saves || options.exchanges()) {
      OptimizerSettings.require(
          optimizer, saves ? "Checkpoints need" : "Compression and clusters need");
    }
    this.optimizer = optimizer;
    this.options = options;
    this.placement = placement;
    this.onClose = onClose;
    begun = !saves && !options.measuresGradients();
    state = BlockState.of(block);
    watch = new CloseWatch(state, this::leaveOrLog);
    parameters = new ParameterTable(block, placement, state, watch, this::markLoaded);
    freezing = new Freezing(parameters);
    progress = new RunProgress(data);
    updater = state.acquire(optimizer);
    Supplier<ModelWords> model = () -> parameters.model(updater.worker());
    try {
      run =
          new NativeRun(
              updater.worker(),
              options.toSpec(),
              begun ? Buffers.NONE : parameters::buffers,
              options.exchanges() ? model : null);
    } catch (RuntimeException e) {
      state.release(optimizer);
      throw e;
    }
    UpdateCounts counts = saves || options.exchanges() ? new UpdateCounts(optimizer) : null;
    resumer =
        counts == null ? null : new Resumer(options, run, model, counts, progress, freezing, state);
    checkpoints = saves ? new Checkpoints(options, run, model, counts, progress, freezing) : null;
    membership =
        options.exchanges()
            ? new Membership(options, run, model, progress, freezing, resumer, checkpoints)
            : null;
    // In a cluster every wait has a deadline of its own, and the others may train on for long.
    long exitMillis = options.inCluster() ? Long.MAX_VALUE : options.timeout().toMillis();
    exitHook = saves || options.inCluster() ? new ExitHook(this::atExit, exitMillis) : null;
  }

  /**
   * Joins any cluster, and restores the newest checkpoint, if there is one. It is needed only where
   * the block was not yet initialized when this was made: call it once it is, before the first
   * forward pass.
   *
   * @throws GradwireException if no checkpoint is good, or it is for another model or optimizer
   */
  public void resume() {
    begin(false);
  }

  /**
   * Updates every parameter that is not frozen, by what its gradient holds now, and zeroes the
   * gradients. A step that is refused changes nothing, except that gradients which are found not to
   * be finite are zeroed, and batch-norm statistics put back.
   *
   * @throws GradwireException if a parameter cannot be trained, or a rate or a gradient is not
   *     finite; or, after applying the step, if a checkpoint could not be written
   * @throws IllegalStateException if this or an array is closed, or if this is the first step and
   *     no parameter has ever had a gradient
   */
  public void step() {
    synchronized (state) {
      checkOpen();
      begin(true);
      checkNotInterrupted();
      checkNotOverwritten();
      List<Update> updates = parameters.trainable();
      if (!stepped) {
        checkSomeGradientExists(updates);
        checkHasMoments(updates);
      }
      if (resumer != null) {
        resumer.checkData();
        freezing.observe();
      }
      if (saver != null) {
        saver.beforeStep();
      }
      if (membership == null) {
        apply(updates);
      } else {
        membership.step(() -> apply(updates));
      }
    }
  }

  /** An interrupt is how Spark cancels a task, and workers that keep in step never wait long. */
  private void checkNotInterrupted() {
    if (options.cluster != Cluster.ALONE && Thread.currentThread().isInterrupted()) {
      noteFailure();
      throw new GradwireException("this worker's thread was interrupted");
    }
  }

  /**
   * Ends training as {@link Gradwire#finish} does. Closing does so too.
   *
   * @throws GradwireException if a checkpoint could not be written, or the job has failed
   */
  public void finish() {
    synchronized (state) {
      checkOpen();
      if (membership != null) {
        // A resumed program passes through the calls that it has made before.
        if (!progress.data.isOnItsWayBack()) {
          membership.finish();
        }
      } else if (checkpoints != null) {
        checkpoints.finish();
      }
    }
  }

  /**
   * Returns the bytes that steps have sent and received, counting those before a resume.
   *
   * @return the counts, which are 0 with neither compression nor a cluster
   */
  public ByteCounts getBytes() {
    return progress.bytes;
  }

  /**
   * Returns the number of steps that have been applied, counting those before a resume.
   *
   * @return the number of steps
   */
  public long getStep() {
    return progress.steps;
  }

  /**
   * Returns the number of steps that were skipped as not finite, counting those before a resume.
   *
   * @return the number of steps
   */
  public long getSkippedSteps() {
    return progress.skippedSteps;
  }

  /**
   * Returns the norm of the last step's gradients, after rescaling and before clipping.
   *
   * @return the norm, or nothing if gradients are not measured or the step was skipped
   */
  public OptionalDouble getGradientNorm() {
    synchronized (state) {
      return run.gradientNorm();
    }
  }

  /**
   * Saves the state at the end of the last step, and waits until it is durable. In a cluster, every
   * worker must call it at the same step.
   *
   * @throws GradwireException if it, or the checkpoint before, could not be written
   * @throws IllegalStateException if there is no checkpoint folder, or this is closed
   */
  public void saveCheckpoint() {
    synchronized (state) {
      checkOpen();
      if (checkpoints == null) {
        throw new IllegalStateException(
            "there is no checkpoint folder: set one with optCheckpoint");
      }
      resume();
      if (!begun) {
        throw new IllegalStateException("there is nothing to save until the block is initialized");
      }
      checkpoints.save();
    }
  }

  /**
   * Waits for a step in progress, and saves a last checkpoint if anything is unsaved. The moments
   * last as long as both the {@code Optimizer} and the block's arrays. May be called again.
   *
   * @throws GradwireException if a checkpoint could not be written. This is closed all the same.
   */
  @Override
  public void close() {
    synchronized (state) {
      if (closed) {
        return;
      }
      try {
        leave();
      } finally {
        closed = true;
        if (exitHook != null) {
          exitHook.cancel();
        }
        watch.stop();
        run.close();
        if (placement == Placement.IN_PLACE) {
          parameters.manager().ifPresent(state::keepWhileOpen);
        }
        state.release(optimizer);
        onClose.accept(this);
      }
    }
  }

  boolean hasBegun() {
    return begun;
  }

  /** Resumes, and records the buffers as they are before any forward pass. */
  void begin(boolean afterForward) {
    if (begun) {
      return;
    }
    synchronized (state) {
      checkOpen();
      boolean initialized = parameters.isInitialized();
      if (resumer != null && !resumer.hasStarted()) {
        if (options.inCluster()) {
          lostBeforeJob =
              updater.findLostMoments(parameters.model(updater.worker()).arraysByName.values());
        }
        resumer.start(afterForward || !initialized);
        if (checkpoints != null) {
          checkpoints.begin();
        }
        if (!options.exchanges()) {
          parameters.followUnlisted(updater.worker(), resumer::claim);
        }
      }
      if (!afterForward) {
        markBuffers();
      }
      begun = initialized || afterForward;
    }
  }

  /** Records the buffers of whatever is initialized, for a first step that is refused. */
  void markBuffers() {
    synchronized (state) {
      parameters.scan();
      run.mark();
    }
  }

  /** Makes the present state the one that checkpoints save, as the end of a step does. */
  void markBoundary() {
    synchronized (state) {
      if (checkpoints != null) {
        markBuffers();
        checkpoints.mark();
      }
    }
  }

  /** Does what the end of training calls for, which may have come by an exception. */
  void end() {
    synchronized (state) {
      if (closed) {
        return;
      }
      if (membership != null) {
        membership.end();
      } else {
        finish();
      }
    }
  }

  /** Notes a forward pass for training, unless {@code isInitializing} says that it is not one. */
  void noteTraining(BooleanSupplier isInitializing) {
    if (membership != null && !membership.midBatch && (stepped || !isInitializing.getAsBoolean())) {
      membership.midBatch = true;
    }
  }

  /** Has closing count as a failure, unless a step or {@link #finish} comes first. */
  void noteFailure() {
    if (membership != null) {
      membership.failed = true;
    }
  }

  boolean recover() {
    synchronized (state) {
      return !closed && membership != null && membership.recover();
    }
  }

  Collectives collectives() {
    return new Collectives(
        (purpose, payload) -> {
          synchronized (state) {
            Gathered all = options.gather(closed ? 0 : run.handle(), purpose, payload);
            if (!closed && options.inCluster()) {
              progress.data.afterMeeting(resumer.takeReport());
            }
            return all;
          }
        });
  }

  DataPositions.Cursor cursorFor(Dataset dataset) {
    resume();
    checkNotOverwritten();
    DataPositions.Cursor cursor = progress.data.cursorFor(dataset);
    if (options.saves() || options.inCluster()) {
      synchronized (state) {
        progress.data.splits.align(cursor.number, dataset, collectives());
      }
    }
    return cursor;
  }

  /** Returns the executor to load data on, given the one that the trainer shows. */
  ExecutorService loaderOr(ExecutorService shown) {
    return shown != null ? shown : placement.loader;
  }

  /** Returns what writes the trainer's model for {@code Model.save}. */
  SaveHook.Writer saverOf(Model model) {
    Supplier<ModelWords> tensors =
        membership == null ? null : () -> parameters.model(updater.worker());
    saver = new ModelSaver(model, state, run, parameters, progress, tensors);
    if (membership != null) {
      membership.afterFinish = saver::afterFinish;
    }
    return saver;
  }

  boolean readsThrough(NDManager manager) {
    return placement.manager == manager;
  }

  BlockState state() {
    return state;
  }

  Options options() {
    return options;
  }

  ParameterTable parameters() {
    return parameters;
  }

  RunProgress progress() {
    return progress;
  }

  private void apply(List<Update> updates) {
    progress.forgetMove();
    boolean applied;
    stepping = true;
    try {
      applied = updater.apply(run, updates);
    } finally {
      stepping = false;
      if (resumer != null) {
        resumer.afterStep();
      }
    }
    stepped = true;
    if (applied) {
      progress.steps++;
    } else if (!run.wasInterrupted()) {
      progress.skippedSteps++;
    }
    if (checkpoints != null) {
      checkpoints.afterStep(applied && !exiting);
    }
  }

  private void checkHasMoments(List<Update> updates) {
    if (resumer == null || resumer.needsOwnMoments()) {
      Update lost = options.inCluster() ? lostBeforeJob : updater.findLostMoments(updates);
      if (lost != null) {
        throw Updater.momentsAreLost(lost);
      }
    }
  }

  private void checkNotOverwritten() {
    if (resumer != null) {
      synchronized (state) {
        resumer.checkNotOverwritten();
      }
    }
  }

  /** An array that a step finds replaced was assigned by the forward pass, and not loaded. */
  private void markLoaded(Update buffer) {
    if (!stepping && !closed) {
      run.amend(buffer);
    }
  }

  private void leave() {
    if (membership == null) {
      end();
    } else if (!closed) {
      membership.leave(true);
    }
  }

  private void leaveOrLog() {
    logFailure(this::leave);
  }

  private void atExit() {
    if (options.inCluster()) {
      logFailure(() -> membership.atExit(state, () -> logFailure(run::stop)));
      return;
    }
    synchronized (state) {
      if (!closed) {
        logFailure(checkpoints::finish);
      }
      exiting = true; // From now on, no write is left running in the background.
    }
  }

  private static void logFailure(Runnable ending) {
    try {
      ending.run();
    } catch (GradwireException | IllegalStateException e) {
      logger.error("The last checkpoint was not saved, or the last exchange not made.", e);
    }
  }

  private void checkOpen() {
    if (closed) {
      throw closedAlready();
    }
  }

  static IllegalStateException closedAlready() {
    return new IllegalStateException("the trainer, its model or Gradwire has been closed");
  }

  private static void checkSomeGradientExists(List<Update> updates) {
    if (!Native.anyHasGradient(Handles.ofWeights(updates), false)) {
      throw new IllegalStateException(
          updates.isEmpty()
              ? "there is nothing to train: every parameter is frozen or uninitialized"
              : "no parameter has a gradient: call GradientCollector.backward on the loss before"
                  + " step()");
    }
  }
}
