package dev.gradwire.testing;

import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.Gradwire;

/** The two ways to run a program: as it is, and with the added line. */
public enum Side {
  STOCK,
  GRADWIRE;

  /** What float rounding adds up to in a few steps. */
  public static final double ROUNDING = 2e-5;

  /** A training program, which returns the weights that it ends with. */
  public interface Program {
    float[] run(Side side) throws Exception;
  }

  public static void assertLikeStock(Program program) throws Exception {
    Checks.assertClose(program.run(STOCK), program.run(GRADWIRE), ROUNDING);
  }

  /** Returns a configuration for classification. It never falls back to the stock server. */
  public DefaultTrainingConfig config(Optimizer optimizer) {
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss()).optOptimizer(optimizer);
    return this == STOCK ? config : config.addTrainingListeners(Gradwire.builder().build());
  }
}
