package dev.gradwire;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.nn.core.Linear;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.testing.Side;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/** The values that DJL's own tests expect of its optimizers. */
class OptimizerTableTest {
  private static final Tracker RATE = Tracker.fixed(0.1f);

  static Stream<Arguments> table() {
    return Stream.of(
        row(
            "Sgd",
            Optimizer.sgd().setLearningRateTracker(RATE).build(),
            0.68,
            -0.16,
            0.4912,
            -0.2544),
        row(
            "Sgd with momentum",
            Optimizer.sgd().setLearningRateTracker(RATE).optMomentum(0.9f).build(),
            0.68,
            -0.16,
            0.2032,
            -0.3984),
        row(
            "Nag",
            Optimizer.nag().setLearningRateTracker(RATE).setMomentum(0.9f).build(),
            0.392,
            -0.304,
            -0.0016,
            -0.5008),
        row(
            "Adam",
            Optimizer.adam().optLearningRateTracker(RATE).build(),
            0.9,
            -0.1,
            0.8006,
            -0.1994),
        row(
            "AdamW",
            Optimizer.adamW().optLearningRateTracker(RATE).build(),
            0.899,
            -0.1,
            0.7987,
            -0.1993),
        row(
            "Adagrad",
            Optimizer.adagrad().optLearningRateTracker(RATE).build(),
            0.9,
            -0.1,
            0.834,
            -0.1656),
        row(
            "RmsProp",
            Optimizer.rmsprop().optLearningRateTracker(RATE).build(),
            0.6838,
            -0.3162,
            0.5178,
            -0.4822),
        row(
            "RmsProp, centered",
            Optimizer.rmsprop().optLearningRateTracker(RATE).optCentered(true).build(),
            0.6667,
            -0.3333,
            0.189,
            -0.811));
  }

  @ParameterizedTest(name = "{0}")
  @MethodSource("table")
  void matchesTheTable(Optimizer optimizer, double[] expected) {
    // Some of the table has only three decimals.
    assertArrayEquals(expected, twoSteps(optimizer, Side.GRADWIRE), 5e-4);
  }

  @Test
  void adadeltaFollowsItsFormula() {
    // With gradients far above epsilon, the first change is sqrt(epsilon / (1 - rho)).
    double change = Math.sqrt(1e-6 / 0.2);
    double[] means =
        twoSteps(Optimizer.adadelta().optRho(0.8f).optEpsilon(1e-6f).build(), Side.GRADWIRE);
    assertEquals(1 - change, means[0], 1e-6);
    assertEquals(-change, means[1], 1e-6);
  }

  @Test
  void stockDjlCannotRunFourOfThem() {
    for (Optimizer optimizer :
        List.of(
            Optimizer.nag().setLearningRateTracker(RATE).setMomentum(0.9f).build(),
            Optimizer.adagrad().build(),
            Optimizer.rmsprop().build(),
            Optimizer.adadelta().build())) {
      assertThrows(UnsupportedOperationException.class, () -> twoSteps(optimizer, Side.STOCK));
    }
  }

  private static Arguments row(String name, Optimizer optimizer, double... means) {
    return Arguments.of(Named.of(name, optimizer), means);
  }

  /** Returns the mean weight and the mean bias after each of two steps. */
  private static double[] twoSteps(Optimizer optimizer, Side side) {
    try (Model model = Model.newInstance("table")) {
      model.setBlock(Linear.builder().setUnits(10).build());
      Trainer trainer =
          model.newTrainer(
              side.config(optimizer).optInitializer(Initializer.ONES, Parameter.Type.WEIGHT));
      Shape shape = new Shape(10, 10);
      trainer.initialize(shape);
      NDList inputs = new NDList(trainer.getManager().full(shape, 2f));
      NDList labels = new NDList(trainer.getManager().full(shape, 4f));
      double[] means = new double[4];
      for (int step = 0; step < 2; step++) {
        try (GradientCollector collector = trainer.newGradientCollector()) {
          collector.backward(Loss.l2Loss().evaluate(labels, trainer.forward(inputs)));
        }
        trainer.step();
        for (int i = 0; i < 2; i++) {
          means[2 * step + i] =
              model.getBlock().getParameters().valueAt(i).getArray().mean().getFloat();
        }
      }
      return means;
    }
  }
}
