package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.internal.djl.OptimizerSettings;
import java.util.Objects;

/**
 * Adagrad with one sum for each row of a table or an embedding, of which it updates only the rows
 * that a step has touched. For any other parameter it is Adagrad. It needs the whole model, as a
 * {@link Gradwire} listener or a {@link BlockOptimizer} has it.
 */
public final class RowwiseAdagrad extends Optimizer {
  // The core reads these by their names.
  private final ParameterTracker learningRateTracker;
  private final float epsilon;

  private RowwiseAdagrad(Builder builder) {
    super(builder);
    learningRateTracker = builder.learningRateTracker;
    epsilon = builder.epsilon;
  }

  /**
   * Returns a builder.
   *
   * @return a new builder
   */
  public static Builder builder() {
    return new Builder();
  }

  @Override
  public void update(String parameterId, NDArray weight, NDArray grad) {
    throw OptimizerSettings.needsModel(this);
  }

  /** Builds a {@link RowwiseAdagrad}. Not safe for concurrent use. */
  public static final class Builder extends OptimizerBuilder<Builder> {
    private ParameterTracker learningRateTracker = Tracker.fixed(0.01f);
    private float epsilon = 1e-8f;

    private Builder() {}

    @Override
    protected Builder self() {
      return this;
    }

    /**
     * Sets the learning rate.
     *
     * @param tracker a fixed 0.01 by default
     * @return this builder
     */
    public Builder optLearningRateTracker(ParameterTracker tracker) {
      learningRateTracker = Objects.requireNonNull(tracker, "tracker");
      return this;
    }

    /**
     * Sets what is added to the sum before its root is taken.
     *
     * @param epsilon at least 0; 1e-8 by default
     * @return this builder
     */
    public Builder optEpsilon(float epsilon) {
      this.epsilon = epsilon;
      return this;
    }

    /**
     * Returns the optimizer.
     *
     * @return a new optimizer
     */
    public RowwiseAdagrad build() {
      return new RowwiseAdagrad(this);
    }
  }
}
