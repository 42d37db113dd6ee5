package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.Tracker;
import java.util.Objects;

/**
 * Takes AdamW's direction, and moves each tensor by the learning rate times its own norm (You et
 * al., 2020). It is meant for large batches.
 */
public final class Lamb extends Optimizer {
  // The core reads these by their names.
  private final ParameterTracker learningRateTracker;
  private final float beta1;
  private final float beta2;
  private final float epsilon;
  private final OwnServer server = new OwnServer(this);

  private Lamb(Builder builder) {
    super(builder);
    learningRateTracker = builder.learningRateTracker;
    beta1 = builder.beta1;
    beta2 = builder.beta2;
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
    server.update(parameterId, weight, grad);
  }

  /** Builds a {@link Lamb}. Not safe for concurrent use. */
  public static final class Builder extends OptimizerBuilder<Builder> {
    private ParameterTracker learningRateTracker = Tracker.fixed(0.001f);
    private float beta1 = 0.9f;
    private float beta2 = 0.999f;
    private float epsilon = 1e-6f;

    private Builder() {}

    @Override
    protected Builder self() {
      return this;
    }

    /**
     * Sets the learning rate.
     *
     * @param tracker a fixed 0.001 by default
     * @return this builder
     */
    public Builder optLearningRateTracker(ParameterTracker tracker) {
      learningRateTracker = Objects.requireNonNull(tracker, "tracker");
      return this;
    }

    /**
     * Sets how much of the gradients' mean each step keeps.
     *
     * @param beta1 at least 0 and below 1; 0.9 by default
     * @return this builder
     */
    public Builder optBeta1(float beta1) {
      this.beta1 = beta1;
      return this;
    }

    /**
     * Sets how much of the gradients' variance each step keeps.
     *
     * @param beta2 at least 0 and below 1; 0.999 by default
     * @return this builder
     */
    public Builder optBeta2(float beta2) {
      this.beta2 = beta2;
      return this;
    }

    /**
     * Sets what is added to the root of the variance.
     *
     * @param epsilon at least 0; 1e-6 by default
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
    public Lamb build() {
      return new Lamb(this);
    }
  }
}
