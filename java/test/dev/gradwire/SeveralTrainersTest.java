package dev.gradwire;

import static dev.gradwire.testing.Side.assertLikeStock;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;

import ai.djl.nn.Activation;
import ai.djl.nn.SequentialBlock;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Checks;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import org.junit.jupiter.api.Test;

/** What carries over from one trainer to the next. */
class SeveralTrainersTest {
  @Test
  void theSameOptimizerContinuesItsMomentsAndSchedule() throws Exception {
    assertLikeStock(
        side -> {
          Optimizer optimizer = Optimizers.momentum((id, count) -> 0.1f / count);
          try (Digits digits = Digits.mlp()) {
            digits.train(side.config(optimizer), 3);
            return digits.train(side.config(optimizer), 3);
          }
        });
  }

  @Test
  void theSameOptimizerContinuesItsMomentsUnderNewHead() throws Exception {
    assertLikeStock(
        side -> {
          Optimizer optimizer = Optimizers.adam();
          try (Digits digits = Digits.mlp()) {
            digits.train(side.config(optimizer), 3);
            digits.model.setBlock(
                new SequentialBlock().add(digits.model.getBlock()).add(Activation.tanhBlock()));
            return digits.train(side.config(optimizer), 3);
          }
        });
  }

  @Test
  void newOptimizerEachEpochStartsAfresh() throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = Digits.mlp()) {
            digits.train(side.config(Optimizers.adam()), 3);
            return digits.train(side.config(Optimizers.adam()), 3);
          }
        });
  }

  @Test
  void oneConfigurationServesTrainersThatAreAliveAtOnce() throws Exception {
    assertLikeStock(
        side -> {
          TrainingConfig config = side.config(Optimizers.momentum());
          try (Digits one = Digits.mlp();
              Digits other = new Digits(Networks.mlp(5, 10))) {
            Trainer first = one.trainer(config);
            Trainer second = other.trainer(config);
            for (int i = 0; i < 3; i++) {
              one.train(first, 1);
              other.train(second, 1);
            }
            first.close();
            return other.train(second, 2);
          }
        });
  }

  @Test
  void twoOpenTrainersOnOneBlockKeepTheirOwnState() throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = Digits.mlp()) {
            Trainer first = digits.trainer(side.config(Optimizers.momentum()));
            digits.train(first, 2);
            Trainer second = digits.trainer(side.config(Optimizers.adam()));
            digits.train(second, 2);
            return digits.train(first, 2);
          }
        });
  }

  @Test
  void searchOverFiftyTrainersInTurn() throws Exception {
    assertLikeStock(
        side -> {
          DefaultTrainingConfig config = side.config(Optimizers.adam());
          float[] results = new float[50];
          for (int i = 0; i < results.length; i++) {
            try (Digits digits = Digits.mlp()) {
              results[i] = digits.train(config.optOptimizer(Optimizers.sgd(0.002f * i)), 2)[20];
            }
          }
          return results;
        });
  }

  @Test
  void anOptimizerThatComesBackAfterOthersHasItsMoments() throws Exception {
    assertLikeStock(
        side -> {
          Optimizer adam = Optimizers.adam();
          try (Digits digits = Digits.mlp()) {
            digits.train(side.config(adam), 20);
            for (int i = 0; i < 4; i++) {
              digits.train(side.config(Optimizers.momentum()), 1);
            }
            return digits.train(side.config(adam), 10);
          }
        });
  }

  @Test
  void anOptimizerWhoseMomentsAreInStockDjlIsRefused() {
    Optimizer adam = Optimizers.adam();
    try (Digits digits = Digits.mlp()) {
      float[] before = digits.train(Side.STOCK.config(adam), 2);
      Checks.assertRefused(
          GradwireException.class,
          "its moments are not here",
          () -> digits.train(Side.GRADWIRE.config(adam), 1));
      assertArrayEquals(before, digits.weights());
    }
  }
}
