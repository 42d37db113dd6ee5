package dev.gradwire;

import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.optimizer.Optimizer;
import java.util.Arrays;
import java.util.List;
import java.util.OptionalDouble;
import java.util.function.Consumer;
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
  private final NativeRun run;
  private final RunProgress progress;
  private final Consumer<BlockOptimizer> onClose;

  /** Both are null without a checkpoint folder. */
  private final Checkpoints checkpoints;

  private final ExitHook exitHook;

  private volatile boolean begun;
  private boolean stepped;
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
    if (saves && OptimizerSettings.of(optimizer).isEmpty()) {
      throw new GradwireException(
          "the state of "
              + optimizer.getClass().getName()
              + " cannot be saved. Checkpoints need one of DJL's own optimizers.");
    }
    this.optimizer = optimizer;
    this.options = options;
    this.placement = placement;
    this.onClose = onClose;
    begun = !saves && !options.measuresGradients();
    state = BlockState.of(block);
    watch = new CloseWatch(state, this::finishSavingOrLog);
    parameters = new ParameterTable(block, placement, state, watch);
    progress = new RunProgress(data);
    updater = state.acquire(optimizer);
    try {
      run =
          new NativeRun(
              updater.worker(), options.toSpec(), begun ? Buffers.NONE : parameters::buffers);
    } catch (RuntimeException e) {
      state.release(optimizer);
      throw e;
    }
    checkpoints =
        saves
            ? new Checkpoints(
                options,
                run,
                () -> parameters.model(updater.worker()),
                new UpdateCounts(optimizer),
                progress)
            : null;
    exitHook = saves ? new ExitHook(this::atExit, options.timeout.toMillis()) : null;
  }

  /**
   * Restores the newest checkpoint, if there is one. It is needed only where the block was not yet
   * initialized when this was made: call it once it is, before the first forward pass.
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
   * @throws GradwireException if a parameter cannot be trained, or a rate or a checked gradient is
   *     not finite; or, after applying the step, if a checkpoint could not be written
   * @throws IllegalStateException if this or an array is closed, or if this is the first step and
   *     no parameter has ever had a gradient
   */
  public void step() {
    synchronized (state) {
      checkOpen();
      begin(true);
      checkNotOverwritten();
      List<Update> updates = parameters.trainable();
      if (!stepped) {
        checkSomeGradientExists(updates);
      }
      boolean applied = updater.apply(run, updates);
      stepped = true;
      if (applied) {
        progress.steps++;
      } else {
        progress.skippedSteps++;
      }
      if (checkpoints != null) {
        checkpoints.afterStep(applied && !exiting);
      }
    }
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
   * Saves the state at the end of the last step, and waits until it is durable.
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
   * Waits for a step in progress, saves a last checkpoint if anything is unsaved, and lets go of
   * the optimizer's state. May be called again.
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
        finishSaving();
      } finally {
        closed = true;
        if (exitHook != null) {
          exitHook.cancel();
        }
        watch.stop();
        run.close();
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
      if (checkpoints != null) {
        checkpoints.resume(afterForward || !initialized, this::rewindLibTorch);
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

  /** Saves whatever is unsaved, and waits for it. */
  void finishSaving() {
    synchronized (state) {
      if (checkpoints != null && !closed) {
        checkpoints.finish();
      }
    }
  }

  DataPositions.Cursor cursorFor(Dataset dataset) {
    resume();
    checkNotOverwritten();
    return progress.data.cursorFor(dataset);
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

  private void checkNotOverwritten() {
    if (checkpoints != null) {
      synchronized (state) {
        checkpoints.checkNotOverwritten();
      }
    }
  }

  private void rewindLibTorch() {
    synchronized (state) {
      Native.rewindRandom(run.handle());
    }
  }

  private void finishSavingOrLog() {
    try {
      finishSaving();
    } catch (GradwireException | IllegalStateException e) {
      logger.error("The last checkpoint was not saved.", e);
    }
  }

  private void atExit() {
    synchronized (state) {
      finishSavingOrLog();
      exiting = true; // From now on, no write is left running in the background.
    }
  }

  private void checkOpen() {
    if (closed) {
      throw new IllegalStateException("the trainer, its model or Gradwire has been closed");
    }
  }

  private static void checkSomeGradientExists(List<Update> updates) {
    long[] weights =
        updates.stream()
            .flatMapToLong(update -> Arrays.stream(Handles.of(update.name, update.weights)))
            .toArray();
    if (!Native.anyHasGradient(weights)) {
      throw new IllegalStateException(
          updates.isEmpty()
              ? "there is nothing to train: every parameter is frozen or uninitialized"
              : "no parameter has a gradient: call GradientCollector.backward on the loss before"
                  + " step()");
    }
  }
}
