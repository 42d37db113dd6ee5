package dev.gradwire.testing;

import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.Tracker;

/** The optimizers that most tests use. */
public final class Optimizers {
  private Optimizers() {}

  /** Returns Sgd with momentum and weight decay, which shows any update that should not happen. */
  public static Optimizer momentum() {
    return momentum(Tracker.fixed(0.05f));
  }

  public static Optimizer momentum(ParameterTracker tracker) {
    return Optimizer.sgd()
        .setLearningRateTracker(tracker)
        .optMomentum(0.9f)
        .optWeightDecays(0.01f)
        .build();
  }

  public static Optimizer sgd(float rate) {
    return Optimizer.sgd().setLearningRateTracker(Tracker.fixed(rate)).build();
  }

  /** Returns Adam with an epsilon so large that it does not magnify rounding in a zero gradient. */
  public static Optimizer adam() {
    return Optimizer.adam().optLearningRateTracker(Tracker.fixed(0.01f)).optEpsilon(1e-3f).build();
  }
}
