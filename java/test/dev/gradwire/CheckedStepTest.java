package dev.gradwire;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static dev.gradwire.testing.Side.assertLikeStock;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.metric.Metrics;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.listener.DivergenceCheckTrainingListener;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Checks;
import dev.gradwire.testing.CustomSgd;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Clipping by norm, and steps whose gradients are not finite. */
class CheckedStepTest {
  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void clippingEqualsClippingByHand(boolean custom) throws Exception {
    assertLikeStock(
        side -> {
          DefaultTrainingConfig config =
              Side.STOCK.config(custom ? new CustomSgd() : Optimizers.momentum());
          if (side == Side.GRADWIRE) {
            config.addTrainingListeners(Gradwire.builder().optClipGlobalNorm(0.1f).build());
          }
          try (Digits digits = Digits.mlp()) {
            Trainer trainer = digits.trainer(config);
            trainer.setMetrics(new Metrics());
            for (int i = 0; i < 5; i++) {
              digits.backward(trainer);
              NDList gradients =
                  new NDList(
                      IntStream.range(0, 4)
                          .mapToObj(p -> digits.parameter(p).getArray().getGradient())
                          .toArray(NDArray[]::new));
              double norm =
                  Math.sqrt(
                      gradients.stream().mapToDouble(each -> each.square().sum().getFloat()).sum());
              if (side == Side.STOCK) {
                gradients.forEach(each -> each.muli(0.1 / (norm + 1e-6)));
              }
              trainer.step();
              if (side == Side.GRADWIRE) {
                assertEquals(
                    norm, trainer.getMetrics().latestMetric("gradient_norm").getValue(), 1e-5);
              }
            }
            return digits.weights();
          }
        });
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void stepThatIsNotFiniteLeavesNoTrace(boolean skip) {
    Supplier<Digits> network =
        () -> new Digits(Networks.mlp(12).add(BatchNorm.builder().build()).add(Networks.mlp(10)));
    float[] expected;
    try (Digits plain = network.get()) {
      expected = plain.train(Digits.config(Gradwire.listener()), 10);
    }
    Gradwire gradwire =
        skip ? Gradwire.builder().optSkipNonFinite(true).build() : Gradwire.listener();
    try (Digits digits = network.get()) {
      Trainer trainer = digits.trainer(Digits.config(gradwire));
      trainer.setMetrics(new Metrics());
      for (int i = 0; i < 2; i++) {
        digits.backwardOnNan(trainer);
        if (skip) {
          trainer.step();
        } else {
          assertRefused(
              GradwireException.class,
              "\"02Linear_weight\": its gradient holds a NaN",
              trainer::step);
        }
        digits.train(trainer, 5);
      }
      assertArrayEquals(expected, digits.weights());
      assertEquals(10, gradwire.getStep());
      assertEquals(skip ? 2 : 0, gradwire.getSkippedSteps());
      assertEquals(skip ? 2 : 0, trainer.getMetrics().latestMetric("skipped_steps").getValue());
    }
  }

  @ParameterizedTest
  @ValueSource(floats = {Float.NaN, 1e23f})
  void badLabelIsRefusedByDefaultAndAdamGoesOn(float label) throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = Digits.mlp()) {
            Trainer trainer = digits.trainer(side.config(Optimizers.adam()));
            digits.train(trainer, 3);
            if (side == Side.GRADWIRE) {
              try (GradientCollector collector = trainer.newGradientCollector()) {
                NDList output =
                    trainer.forward(new NDList(trainer.getManager().ones(Digits.INPUT)));
                collector.backward(output.head().sub(label).square().mean());
              }
              assertRefused(GradwireException.class, "too large to square", trainer::step);
            }
            return digits.train(trainer, 5);
          }
        });
  }

  @Test
  void warnsOfListenerThatThrowsBeforeStepCanBeSkipped() {
    TrainingConfig config =
        Digits.config(
            Gradwire.builder().optSkipNonFinite(true).build(),
            new DivergenceCheckTrainingListener());
    try (Digits digits = Digits.mlp()) {
      assertContains(
          Checks.logOf(() -> digits.trainer(config)), "DivergenceCheckTrainingListener throws");
    }
  }

  @Test
  void refusesBadOptions() {
    assertRefused(
        IllegalArgumentException.class, "above 0", () -> Gradwire.builder().optClipGlobalNorm(0));
    assertRefused(
        IllegalArgumentException.class,
        "above 0",
        () -> Gradwire.builder().optClipGlobalNorm(Float.NaN));
    try (Digits digits = Digits.mlp()) {
      TrainingConfig both =
          Digits.config(Gradwire.listener(), Gradwire.builder().optClipGlobalNorm(1).build());
      assertRefused(
          IllegalStateException.class, "two Gradwire listeners", () -> digits.trainer(both));
    }
  }
}
