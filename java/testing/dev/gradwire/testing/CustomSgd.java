package dev.gradwire.testing;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.optimizer.Sgd;

/** An optimizer class of a user's own: it takes Sgd's step with half the gradient. */
public final class CustomSgd extends Sgd {
  public CustomSgd() {
    super(Optimizer.sgd().setLearningRateTracker((id, count) -> 0.1f / count).optMomentum(0.5f));
  }

  @Override
  public void update(String parameterId, NDArray weight, NDArray grad) {
    super.update(parameterId, weight, grad.muli(0.5f));
  }
}
