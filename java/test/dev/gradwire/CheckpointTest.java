package dev.gradwire;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ai.djl.ndarray.types.DataType;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Checks;
import dev.gradwire.testing.CustomSgd;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** When a trainer saves, and what it refuses to resume. */
class CheckpointTest {
  @TempDir Path folder;

  @Test
  void savesAtTheIntervalAndAtTheEndAndKeepsTheLastFew() throws IOException {
    float[] weights;
    try (Digits digits = Digits.normalized()) {
      weights = digits.train(Digits.config(saving(2).optKeepCheckpoints(2).build()), 7);
    }
    assertEquals(List.of("000003-step-6", "000004-step-7"), checkpoints());
    assertResumesAt(7, weights);
    assertEquals(2, checkpoints().size(), "a run with no step saved again");
  }

  @Test
  void savesWhenOnlyTheModelIsClosed() {
    float[] weights;
    try (Digits digits = Digits.normalized()) {
      weights = digits.train(digits.trainer(Digits.config(saving(0).build())), 3);
    }
    assertResumesAt(3, weights);
  }

  @Test
  void exceptionInMidBatchSavesTheLastStepsState() {
    float[][] weights = new float[1][];
    assertThrows(
        ArithmeticException.class,
        () -> {
          try (Digits digits = Digits.normalized();
              Trainer trainer = digits.trainer(Digits.config(saving(0).build()))) {
            weights[0] = digits.train(trainer, 3);
            digits.backwardOnNan(trainer);
            throw new ArithmeticException();
          }
        });
    assertResumesAt(3, weights[0]);
  }

  @Test
  void savesAndResumesByHandWithNoTrainer() throws IOException {
    List<float[]> weights = new ArrayList<>();
    for (int steps : new int[] {2, 0}) {
      try (Digits digits = Digits.normalized();
          BlockOptimizer optimizer =
              saving(0).build().newOptimizer(digits.model.getBlock(), Optimizers.adam())) {
        digits
            .model
            .getBlock()
            .initialize(digits.model.getNDManager(), DataType.FLOAT32, Digits.INPUT);
        optimizer.resume();
        for (int i = 0; i < steps; i++) {
          digits.backward(new ParameterStore(digits.model.getNDManager(), false));
          optimizer.step();
        }
        optimizer.saveCheckpoint();
        assertEquals(weights.size() + 1, checkpoints().size());
        assertEquals(2, optimizer.getStep());
        weights.add(digits.weights());
      }
    }
    assertArrayEquals(weights.get(0), weights.get(1));
  }

  @Test
  void fallsBackFromDamageAndNeverStartsAfresh() throws IOException {
    float[] weights = train(2);
    train(1);
    Files.write(folder.resolve("000002-step-3/optimizer.tensors"), new byte[] {1});
    assertContains(Checks.logOf(() -> assertResumesAt(2, weights)), "000002-step-3 is damaged");
    Files.delete(folder.resolve("000001-step-2/manifest"));
    assertRefused(
        GradwireException.class, "no checkpoint in " + folder + " is good", () -> train(1));
  }

  @Test
  void failedWriteIsReported() throws IOException {
    try (Digits digits = Digits.normalized()) {
      Gradwire gradwire = saving(0).build();
      Trainer trainer = digits.trainer(Digits.config(gradwire));
      digits.train(trainer, 1);
      Files.delete(folder.resolve("lock"));
      Files.delete(folder);
      assertRefused(
          GradwireException.class, "the checkpoint of step 1 failed", gradwire::saveCheckpoint);
      Files.createDirectory(folder);
      gradwire.saveCheckpoint();
      assertEquals(1, checkpoints().size());
    }
  }

  @Test
  void clearedBlockIsNotSavedAndTheFolderIsLetGo() {
    float[] weights = train(2);
    try (Digits digits = Digits.normalized()) {
      Trainer trainer = digits.trainer(Digits.config(saving(0).build()));
      digits.train(trainer, 1);
      digits.model.getBlock().clear();
      assertRefused(IllegalStateException.class, "closed", trainer::close);
      assertResumesAt(2, weights);
    }
  }

  @Test
  void refusesWeightsThatAreLoadedOverTheCheckpoint(@TempDir Path models) throws Exception {
    train(1);
    try (Digits digits = Digits.normalized()) {
      Trainer trainer = digits.trainer(Digits.config(saving(0).build()));
      digits.model.save(models, "pretrained");
      digits.model.load(models, "pretrained");
      assertRefused(
          GradwireException.class, "before Trainer.initialize", () -> digits.train(trainer, 1));
    }
  }

  @Test
  void refusesAnotherModelOrOptimizer() {
    train(1);
    try (Digits other = new Digits(Networks.mlp(13))) {
      assertRefused(
          GradwireException.class,
          "\"02Linear_weight\" is float32 [13, 64] here and float32 [12, 64] there",
          () -> other.trainer(Digits.config(saving(0).build())));
    }
    try (Digits digits = Digits.normalized()) {
      TrainingConfig config =
          Side.STOCK.config(Optimizers.momentum()).addTrainingListeners(saving(0).build());
      assertRefused(
          GradwireException.class, "other settings of the optimizer", () -> digits.trainer(config));
    }
    try (Digits digits = Digits.normalized()) {
      Gradwire gradwire = saving(0).optAllowOptimizerChange(true).build();
      digits.train(Side.STOCK.config(Optimizers.momentum()).addTrainingListeners(gradwire), 1);
      assertEquals(2, gradwire.getStep());
      TrainingConfig custom =
          Side.STOCK.config(new CustomSgd()).addTrainingListeners(saving(0).build());
      assertRefused(GradwireException.class, "cannot be saved", () -> digits.trainer(custom));
    }
  }

  @Test
  void refusesSecondTrainerUnlessAskedAndTwoAtOnceAlways() {
    try (Digits digits = Digits.normalized()) {
      TrainingConfig config = Digits.config(saving(0).build());
      try (Trainer first = digits.trainer(config)) {
        digits.train(first, 1);
        assertRefused(GradwireException.class, "another job or trainer is using", () -> train(1));
      }
      assertRefused(
          GradwireException.class, "optResumeLaterTrainers", () -> digits.trainer(config));

      Gradwire several = saving(0).optResumeLaterTrainers(true).build();
      digits.train(Digits.config(several), 1);
      digits.train(Digits.config(several), 1);
      assertEquals(3, several.getStep());
    }
  }

  @Test
  void refusesToRestoreAfterForwardPassThroughOwnStore() {
    train(1);
    try (Digits digits = Digits.normalized()) {
      Trainer trainer = digits.model.newTrainer(Digits.config(saving(0).build()));
      digits.backward(new ParameterStore(trainer.getManager(), false));
      assertRefused(GradwireException.class, "Trainer.initialize", trainer::step);
    }
  }

  @Test
  void refusesResumedRunThatDoesNotKnowItsPosition() {
    Runnable run =
        () -> {
          try (Digits digits = Digits.normalized()) {
            digits.train(Digits.config(saving(0).optOwnDataPosition(false).build()), 1);
          }
        };
    assertContains(Checks.logOf(run::run), "optOwnDataPosition(true)");
    assertRefused(GradwireException.class, "neither Gradwire.fit nor Gradwire.shard", run::run);
    assertEquals("", Checks.logOf(() -> train(1)).replaceAll(".*Resumed from.*\\R", ""));
  }

  private Gradwire.Builder saving(int everySteps) {
    return Gradwire.builder().optCheckpoint(folder, everySteps).optOwnDataPosition(true);
  }

  private float[] train(int steps) {
    try (Digits digits = Digits.normalized()) {
      return digits.train(Digits.config(saving(0).build()), steps);
    }
  }

  private void assertResumesAt(int step, float[] weights) {
    try (Digits digits = Digits.normalized();
        Gradwire gradwire = saving(0).build()) {
      digits.trainer(Digits.config(gradwire));
      assertEquals(step, gradwire.getStep());
      assertArrayEquals(weights, digits.weights());
    }
  }

  private List<String> checkpoints() throws IOException {
    try (Stream<Path> all = Files.list(folder)) {
      return all.filter(Files::isDirectory)
          .map(path -> path.getFileName().toString())
          .sorted()
          .collect(Collectors.toList());
    }
  }
}
