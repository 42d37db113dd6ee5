package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.nn.Block;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.translate.TranslateException;
import dev.gradwire.internal.djl.OptimizerSettings;
import dev.gradwire.internal.djl.RecipePlan;
import dev.gradwire.internal.djl.SeveralOptimizers;
import dev.gradwire.internal.run.BatchSteps;
import dev.gradwire.internal.run.BlockRun;
import java.io.IOException;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.OptionalDouble;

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
  private final BlockRun run;

  BlockOptimizer(BlockRun run) {
    this.run = run;
  }

  /**
   * Joins any cluster, and restores the newest checkpoint, if there is one. It is needed only where
   * the block was not yet initialized when this was made: call it once it is, before the first
   * forward pass.
   *
   * @throws GradwireException if no checkpoint is good, or it is for another model or optimizer
   */
  public void resume() {
    run.begin(false);
  }

  /**
   * Updates every parameter that is not frozen, by what its gradient holds now, and zeroes the
   * gradients. A step that is refused changes nothing, except that gradients which are found not to
   * be finite are zeroed, and batch-norm statistics put back. On a GPU the exception for those
   * comes from the next step, once that has been taken, or from {@link #finish}.
   *
   * @throws GradwireException if a parameter cannot be trained, or a rate or a gradient is not
   *     finite; or, after applying the step, if a checkpoint could not be written
   * @throws IllegalStateException if this or an array is closed, or if this is the first step and
   *     no parameter has ever had a gradient
   */
  public void step() {
    run.step("");
  }

  /**
   * Does the same for one among several optimizers, which counts its own updates. On a GPU it waits
   * for the check.
   *
   * @param name as given to {@link Builder#add}
   */
  public void step(String name) {
    run.step(Objects.requireNonNull(name, "name"));
  }

  /**
   * Zeroes the gradients of one among several optimizers, where another's backward pass has left
   * any.
   *
   * @param name as given to {@link Builder#add}
   */
  public void zeroGradients(String name) {
    run.zeroGradients(Objects.requireNonNull(name, "name"));
  }

  /**
   * Does what {@link Gradwire#scaleLoss} does.
   *
   * @param loss a loss
   * @return the loss to call {@code backward} on
   */
  public NDArray scaleLoss(NDArray loss) {
    return BatchSteps.scale(loss, run.takeLossScale());
  }

  /**
   * Does what {@link Gradwire#withEma} does.
   *
   * @param task what to do with the averaged model
   * @throws IOException if the task does
   * @throws TranslateException if the task does
   */
  public void withEma(EmaTask task) throws IOException, TranslateException {
    run.withEma(task);
  }

  /**
   * Ends training as {@link Gradwire#finish} does. Closing does so too.
   *
   * @throws GradwireException if a checkpoint could not be written, or the job has failed
   */
  public void finish() {
    run.finish();
  }

  /**
   * Returns the bytes that steps have sent and received, counting those before a resume.
   *
   * @return the counts, which are 0 with neither compression nor a cluster
   */
  public ByteCounts getBytes() {
    return new ByteCounts(run.traffic());
  }

  /**
   * Returns what {@link Compression#auto} has chosen. A run that is given it has the same bits.
   *
   * @return the settings, or nothing until a cluster has chosen them
   */
  public Optional<Compression> getChosenCompression() {
    return run.choice().map(Compression::parse);
  }

  /**
   * Returns the number of steps that have been applied, counting those before a resume.
   *
   * @return the number of steps
   */
  public long getStep() {
    return run.caughtUp().steps;
  }

  /**
   * Returns the number of steps that were skipped as not finite, counting those before a resume.
   *
   * @return the number of steps
   */
  public long getSkippedSteps() {
    return run.caughtUp().skippedSteps;
  }

  /**
   * Returns the norm of the last step's gradients, after rescaling and before clipping.
   *
   * @return the norm, or nothing if gradients are not measured or the step was skipped
   */
  public OptionalDouble getGradientNorm() {
    return run.gradientNorm();
  }

  /**
   * Saves the state at the end of the last step, and waits until it is durable. In a cluster, every
   * worker must call it at the same step.
   *
   * @throws GradwireException if it, or the checkpoint before, could not be written
   * @throws IllegalStateException if there is no checkpoint folder, or this is closed
   */
  public void saveCheckpoint() {
    run.saveCheckpoint();
  }

  /**
   * Waits for a step in progress, and saves a last checkpoint if anything is unsaved. The moments
   * last as long as both the {@code Optimizer} and the block's arrays. May be called again.
   *
   * @throws GradwireException if a checkpoint could not be written. This is closed all the same.
   */
  @Override
  public void close() {
    run.close();
  }

  /** Builds a {@link BlockOptimizer} of several optimizers. Not safe for concurrent use. */
  public static final class Builder {
    private final Gradwire gradwire;
    private final Map<String, Block> blocks = new LinkedHashMap<>();
    private final Map<String, RecipePlan> plans = new LinkedHashMap<>();

    Builder(Gradwire gradwire) {
      this.gradwire = gradwire;
    }

    /**
     * Adds an optimizer. Add them in the order of their turns, since a checkpoint at the interval
     * waits for a step of the last.
     *
     * @param name letters, digits and hyphens. In a checkpoint, it and an underscore start the
     *     names of the block's parameters
     * @param block the block that it trains
     * @param optimizer one of DJL's or Gradwire's, or a {@link Recipe}. Only its settings and its
     *     learning rate are taken
     * @return this builder
     */
    public Builder add(String name, Block block, Optimizer optimizer) {
      Gradwire.Builder.require(
          name.matches("[\\p{L}\\p{N}-]+") && !blocks.containsKey(name),
          "an optimizer needs a name of its own, of letters, digits and hyphens",
          name);
      OptimizerSettings.require(optimizer, "Several optimizers need");
      blocks.put(name, Objects.requireNonNull(block, "block"));
      plans.put(name, OptimizerSettings.plansOf(optimizer).get(""));
      return this;
    }

    /**
     * Does what {@link Gradwire#newOptimizer} does.
     *
     * @return an object whose {@code step(name)} updates one block
     */
    public BlockOptimizer build() {
      Gradwire.Builder.require(
          plans.size() >= 2, "there must be at least 2 optimizers", plans.size());
      return gradwire.newOptimizer(SeveralOptimizers.join(blocks), new SeveralOptimizers(plans));
    }
  }
}
