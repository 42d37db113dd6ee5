package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.internal.djl.OptimizerSettings;
import java.util.Objects;

/**
 * Moves each hidden matrix and convolution along its momentum, made nearly orthogonal (Jordan et
 * al., 2024). It finds those by itself, and leaves embeddings, heads, biases and norms to AdamW. So
 * it needs the whole model, as a {@link Gradwire} listener or a {@link BlockOptimizer} has it.
 */
public final class Muon extends Optimizer {
  // The core reads these by their names.
  private final ParameterTracker learningRateTracker;
  private final float momentum;
  private final boolean nesterov;
  private final boolean matchAdam;
  private final float adamRateScale;

  private Muon(Builder builder) {
    super(builder);
    learningRateTracker = builder.learningRateTracker;
    momentum = builder.momentum;
    nesterov = builder.nesterov;
    matchAdam = builder.matchAdam;
    adamRateScale = builder.adamRateScale;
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

  /** Builds a {@link Muon}. Not safe for concurrent use. */
  public static final class Builder extends OptimizerBuilder<Builder> {
    private ParameterTracker learningRateTracker = Tracker.fixed(0.001f);
    private float momentum = 0.95f;
    private boolean nesterov = true;
    private boolean matchAdam;
    private float adamRateScale = 1f;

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
     * Sets how much of the momentum each step keeps.
     *
     * @param momentum at least 0 and below 1; 0.95 by default
     * @return this builder
     */
    public Builder optMomentum(float momentum) {
      this.momentum = momentum;
      return this;
    }

    /**
     * Looks ahead along the momentum.
     *
     * @param nesterov whether to; true by default
     * @return this builder
     */
    public Builder optNesterov(boolean nesterov) {
      this.nesterov = nesterov;
      return this;
    }

    /**
     * Makes a step about as large as AdamW's, so that a rate which suits that will do.
     *
     * @param matchAdam whether to; false by default
     * @return this builder
     */
    public Builder optMatchAdam(boolean matchAdam) {
      this.matchAdam = matchAdam;
      return this;
    }

    /**
     * Multiplies the rate of the parameters that are left to AdamW.
     *
     * @param adamRateScale at least 0; 1 by default
     * @return this builder
     */
    public Builder optAdamRateScale(float adamRateScale) {
      this.adamRateScale = adamRateScale;
      return this;
    }

    /**
     * Returns the optimizer.
     *
     * @return a new optimizer
     */
    public Muon build() {
      return new Muon(this);
    }
  }
}
