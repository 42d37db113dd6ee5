package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.Tracker;
import java.util.Objects;

/**
 * Moves each weight by the learning rate, against the sign of its momentum (Chen et al., 2023). It
 * has half of Adam's state, and wants a rate that is 3 to 10 times lower.
 */
public final class Lion extends Optimizer {
  // The core reads these by their names.
  private final ParameterTracker learningRateTracker;
  private final float beta1;
  private final float beta2;
  private final OwnServer server = new OwnServer(this);

  private Lion(Builder builder) {
    super(builder);
    learningRateTracker = builder.learningRateTracker;
    beta1 = builder.beta1;
    beta2 = builder.beta2;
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
    server.update(parameterId, weight, grad);
  }

  /** Builds a {@link Lion}. Not safe for concurrent use. */
  public static final class Builder extends OptimizerBuilder<Builder> {
    private ParameterTracker learningRateTracker = Tracker.fixed(0.0001f);
    private float beta1 = 0.9f;
    private float beta2 = 0.99f;

    private Builder() {}

    @Override
    protected Builder self() {
      return this;
    }

    /**
     * Sets the learning rate.
     *
     * @param tracker a fixed 0.0001 by default
     * @return this builder
     */
    public Builder optLearningRateTracker(ParameterTracker tracker) {
      learningRateTracker = Objects.requireNonNull(tracker, "tracker");
      return this;
    }

    /**
     * Sets the momentum's share in the direction of a step.
     *
     * @param beta1 at least 0 and below 1; 0.9 by default
     * @return this builder
     */
    public Builder optBeta1(float beta1) {
      this.beta1 = beta1;
      return this;
    }

    /**
     * Sets how much of the momentum each step keeps.
     *
     * @param beta2 at least 0 and below 1; 0.99 by default
     * @return this builder
     */
    public Builder optBeta2(float beta2) {
      this.beta2 = beta2;
      return this;
    }

    /**
     * Returns the optimizer.
     *
     * @return a new optimizer
     */
    public Lion build() {
      return new Lion(this);
    }
  }
}
