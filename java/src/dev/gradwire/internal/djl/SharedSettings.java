package dev.gradwire.internal.djl;

import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.proto.OptimizerSpec;

/** What the constructor of an {@link Optimizer} needs, for one that stands for others. */
public final class SharedSettings extends Optimizer.OptimizerBuilder<SharedSettings> {
  public SharedSettings(OptimizerSpec like) {
    setRescaleGrad((float) like.getRescale());
    optBeginNumUpdate((int) like.getBeginCount());
  }

  @Override
  protected SharedSettings self() {
    return this;
  }
}
