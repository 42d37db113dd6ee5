package dev.gradwire;

import dev.gradwire.internal.run.BlockRun;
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
    run.step();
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
}
