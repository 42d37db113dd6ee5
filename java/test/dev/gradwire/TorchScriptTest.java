package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static dev.gradwire.testing.Side.assertLikeStock;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.SequentialBlock;
import ai.djl.pytorch.engine.PtSymbolBlock;
import ai.djl.pytorch.jni.JniUtils;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Fine-tuning a TorchScript module, which never asks the trainer for its parameters. */
class TorchScriptTest {
  private static final Path FILE = Path.of("cc/testing/classifier.pt");

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void trainsTheWholeModule(boolean initialize) throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = new Digits(load(FILE, true))) {
            TrainingConfig config = side.config(Optimizers.adam());
            Trainer trainer = initialize ? digits.trainer(config) : digits.model.newTrainer(config);
            float[] before = predict(digits.model);
            digits.train(trainer, 10);
            float[] after = predict(digits.model);
            assertNotEquals(before[0], after[0], 0.01);
            return after;
          }
        });
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void trainsNewHeadOnModule(boolean trainParam) throws Exception {
    assertLikeStock(
        side -> {
          try (Model base = load(FILE, trainParam);
              Digits digits =
                  new Digits(new SequentialBlock().add(base.getBlock()).add(Networks.mlp(6, 10)))) {
            Trainer trainer = digits.trainer(side.config(Optimizers.adam()));
            float first = digits.weights()[20];
            float[] weights = digits.train(trainer, 10);
            assertEquals(trainParam, weights[20] != first);
            return weights;
          }
        });
  }

  @Test
  void updatesTiedWeightOnce() throws Exception {
    try (Digits digits = new Digits(load(FILE, true))) {
      Trainer trainer =
          digits.trainer(
              Side.GRADWIRE.config(
                  Optimizer.sgd()
                      .setLearningRateTracker(Tracker.fixed(1))
                      .optWeightDecays(0.5f)
                      .build()));
      NDArray tied = digits.model.getBlock().getParameters().get("second_weight").getArray();
      digits.backward(trainer);
      float expected = tied.getFloat(0, 0) / 2 - tied.getGradient().getFloat(0, 0);
      trainer.step();
      assertEquals(expected, tied.getFloat(0, 0), 1e-6);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void checkpointsHoldTheModulesBuffers(boolean trainParam, @TempDir Path folder) throws Exception {
    List<float[]> predictions = new ArrayList<>();
    for (int steps : new int[] {5, 0}) {
      try (Model base = load(FILE, trainParam);
          Digits digits =
              new Digits(new SequentialBlock().add(base.getBlock()).add(Networks.mlp(10)))) {
        digits.train(Digits.config(Gradwire.builder().optCheckpoint(folder, 0).build()), steps);
        predictions.add(predict(digits.model));
      }
    }
    assertClose(predictions.get(0), predictions.get(1), Side.ROUNDING);

    try (Model base = load(FILE, trainParam);
        Digits digits =
            new Digits(new SequentialBlock().add(base.getBlock()).add(Networks.mlp(10)))) {
      Trainer uninitialized =
          digits.model.newTrainer(
              Digits.config(Gradwire.builder().optCheckpoint(folder, 0).build()));
      assertRefused(
          GradwireException.class, "Trainer.initialize", () -> digits.backward(uninitialized));
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void resumesToTheBitThoughLibTorchWouldRewriteItsGraph(boolean mixed, @TempDir Path folder)
      throws Exception {
    trainGated(folder.resolve("stopped"), 5, mixed);
    assertArrayEquals(
        trainGated(folder.resolve("whole"), 10, mixed),
        trainGated(folder.resolve("stopped"), 10, mixed));
  }

  private static float[] trainGated(Path folder, int steps, boolean mixed) throws Exception {
    try (Digits digits = new Digits(load(FILE.resolveSibling("gated.pt"), true))) {
      predict(digits.model);
      Gradwire gradwire =
          Gradwire.builder()
              .optCheckpoint(folder, 0)
              .optOwnDataPosition(true)
              .optMixedPrecision(mixed)
              .build();
      try (Trainer trainer = digits.trainer(Digits.config(gradwire))) {
        for (long step = 0; step < gradwire.getStep(); step++) {
          digits.nextBatch().close();
        }
        digits.train(trainer, steps - (int) gradwire.getStep());
      }
      return digits.weights();
    }
  }

  @Test
  void skippedStepPutsTheModulesBuffersBack() throws Exception {
    try (Digits digits = new Digits(load(FILE, true))) {
      Trainer trainer =
          digits.model.newTrainer(Digits.config(Gradwire.builder().optSkipNonFinite(true).build()));
      float[] before = predict(digits.model);
      digits.backwardOnNan(trainer);
      trainer.step();
      assertClose(before, predict(digits.model), Side.ROUNDING);
    }
  }

  @Test
  void savesWhatItHasLearned(@TempDir Path folder) throws Exception {
    try (Digits digits = new Digits(load(FILE, true))) {
      float[] start = digits.weights();
      float[] trained = digits.train(Side.GRADWIRE.config(Optimizers.adam()), 5);
      assertNotEquals(start[20], trained[20]);
      Path saved = folder.resolve("tuned.pt");
      try (OutputStream out = Files.newOutputStream(saved)) {
        JniUtils.writeModule((PtSymbolBlock) digits.model.getBlock(), out, false);
      }
      try (Digits loaded = new Digits(load(saved, false))) {
        assertArrayEquals(trained, loaded.weights());
      }
    }
  }

  private static Model load(Path file, boolean trainParam)
      throws IOException, MalformedModelException {
    Model model = Model.newInstance("classifier");
    model.load(file, null, Map.of("trainParam", Boolean.toString(trainParam)));
    return model;
  }

  /** Runs the module itself, buffers and all. */
  private static float[] predict(Model model) {
    try (NDManager manager = NDManager.newBaseManager()) {
      NDList input = new NDList(manager.linspace(0, 1, 64).reshape(1, 64));
      return model
          .getBlock()
          .forward(new ParameterStore(manager, false), input, false)
          .head()
          .toFloatArray();
    }
  }
}
