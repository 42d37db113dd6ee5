package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.testing.CustomSgd;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Side;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Accumulation, the scaling of the loss, and the best checkpoint. */
class FitOptionsTest {
  private static Optimizer sgd(float rate) {
    return Optimizer.sgd().setLearningRateTracker(Tracker.fixed(rate)).optMomentum(0.5f).build();
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "exact", "send=change", "own optimizer", "scaled"})
  void accumulatedBatchesMakeTheStepsOfLargeOnes(String setting) throws Exception {
    List<float[]> weights = new ArrayList<>();
    List<Long> bytes = new ArrayList<>();
    for (int batches : new int[] {1, 3}) {
      Gradwire.Builder builder =
          Gradwire.builder()
              .optClipGlobalNorm(1)
              .optLossScaling(setting.equals("scaled") && batches > 1);
      if (setting.equals("exact") || setting.contains("=")) {
        builder.optCompression(Compression.parse(setting));
      }
      Gradwire gradwire = builder.build();
      Optimizer optimizer = setting.contains(" ") ? new CustomSgd() : sgd(0.1f);
      try (Digits digits = Digits.mlp();
          Trainer trainer =
              digits.trainer(Side.STOCK.config(optimizer).addTrainingListeners(gradwire))) {
        // The last step has one whole batch and a short one.
        Dataset data = digits.dataset(117).setSampling(48 / batches, false).build();
        gradwire.fit(trainer, 2, data, null, FitOptions.defaults().withAccumulation(batches));
        assertEquals(6, gradwire.getStep());
        weights.add(digits.weights());
        bytes.add(gradwire.getBytes().getUp());
      }
    }
    assertClose(weights.get(0), weights.get(1), 1e-5);
    assertEquals(bytes.get(0), bytes.get(1));
  }

  @Test
  void scalesTheLossOfFloat16ModelAndRefusesOneThatIsNotScaled() throws Exception {
    Gradwire gradwire = Gradwire.builder().optLossScaling(true).build();
    try (NDManager manager = NDManager.newBaseManager()) {
      Block block = Linear.builder().setUnits(1).optBias(false).build();
      block.setInitializer(Initializer.ONES, Parameter.Type.WEIGHT);
      block.initialize(manager, DataType.FLOAT16, new Shape(1, 4));
      NDArray weight = block.getParameters().valueAt(0).getArray();
      Optimizer sgd = Optimizer.sgd().setLearningRateTracker(Tracker.fixed(2.5e7f)).build();
      try (BlockOptimizer optimizer = gradwire.newOptimizer(block, sgd)) {
        // The first gradient overflows, and the second is zero in float16 unless it is scaled.
        for (float root : new float[] {2, 1e-4f}) {
          try (GradientCollector collector = Engine.getInstance().newGradientCollector()) {
            collector.backward(optimizer.scaleLoss(weight.mul(root).sum().mul(root)));
          }
          optimizer.step();
        }
        assertEquals(1, optimizer.getSkippedSteps());
        assertEquals(0.75, weight.toType(DataType.FLOAT32, false).getFloat(0, 0), 1e-3);
        assertRefused(GradwireException.class, "was not scaled", optimizer::step);
      }
    }
  }

  @Test
  void keepsTheEpochThatValidatesBestWithTheAverage(@TempDir Path folder) throws Exception {
    List<Float> losses = new ArrayList<>();
    TrainingListener noting =
        new TrainingListenerAdapter() {
          @Override
          public void onEpoch(Trainer trainer) {
            losses.add(trainer.getTrainingResult().getValidateLoss());
          }
        };
    // From the third epoch on it climbs.
    Optimizer sgd =
        Optimizer.sgd().setLearningRateTracker((id, step) -> step <= 8 ? 0.2f : -0.2f).build();
    for (int epochs : new int[] {3, 4}) {
      Gradwire gradwire = Gradwire.builder().optCheckpoint(folder, 1).optKeepCheckpoints(1).build();
      DefaultTrainingConfig config =
          Side.STOCK
              .config(Recipe.builder(sgd).optEma(0.25f).build())
              .addTrainingListeners(gradwire, new EvaluatorTrainingListener(), noting);
      try (Digits digits = Digits.mlp();
          Trainer trainer = digits.trainer(config)) {
        gradwire.fit(
            trainer,
            epochs,
            digits.dataset(64).build(),
            digits.dataset(64).build(),
            FitOptions.defaults().withEmaValidation().withLowestKept("loss"));
      }
    }
    assertEquals(Collections.min(losses), losses.get(1));
    assertEquals(List.of(16L, 8L), Checkpoints.in(folder).getSteps());
    try (Digits digits = Digits.mlp()) {
      Checkpoints.in(folder).withBest().withEma().load(digits.model, Digits.INPUT);
      try (Trainer trainer =
          digits.trainer(Digits.config(new EvaluatorTrainingListener(), noting))) {
        EasyTrain.evaluateDataset(trainer, digits.dataset(64).build());
        trainer.notifyListeners(each -> each.onEpoch(trainer));
      }
    }
    assertEquals(losses.get(1), losses.get(4), 1e-5);
  }

  @Test
  void refusesWhatTheRunLacksBeforeItsFirstStep() {
    Gradwire gradwire = Gradwire.listener();
    try (Digits digits = Digits.mlp();
        Trainer trainer =
            digits.trainer(Digits.config(gradwire, new EvaluatorTrainingListener()))) {
      Dataset data = digits.dataset(32).build();
      FitOptions usual = FitOptions.defaults();
      Map.of(
              "needs Recipe.Builder.optEma", usual.withEmaValidation(),
              "needs optCheckpoint", usual.withLowestKept("loss"),
              "no evaluator is named \"F1\"", usual.withHighestKept("F1"))
          .forEach(
              (message, options) ->
                  assertRefused(
                      IllegalArgumentException.class,
                      message,
                      () -> gradwire.fit(trainer, 1, data, data, options)));
      assertRefused(
          IllegalArgumentException.class, "at least 1 batch", () -> usual.withAccumulation(0));
      assertEquals(0, gradwire.getStep());
    }
  }
}
