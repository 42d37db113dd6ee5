package dev.gradwire;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.OddModule;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Buffers that a forward pass or a program replaces, under skipping and checkpoints. */
class BuffersTest {
  private static Gradwire.Builder builder(String compression) {
    Gradwire.Builder builder = Gradwire.builder().optSkipNonFinite(true);
    return compression.isEmpty() ? builder : builder.optCompression(Compression.parse(compression));
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "exact", "topk:0.1"})
  void skippedBatchesLeaveNoTrace(String compression) throws Exception {
    Gradwire gradwire = builder(compression).build();
    try (Digits clean = OddModule.load();
        Digits spoiled = OddModule.load()) {
      float[] expected = clean.train(Digits.config(builder(compression).build()), 4);
      try (Trainer trainer = spoiled.trainer(Digits.config(gradwire))) {
        for (int step = 0; step < 4; step++) {
          spoiled.backwardOnNan(trainer);
          trainer.step();
          spoiled.train(trainer, 1);
        }
        assertEquals(4, gradwire.getSkippedSteps());
      }
      assertArrayEquals(expected, spoiled.weights());
      assertArrayEquals(OddModule.buffers(clean), OddModule.buffers(spoiled));
      assertEquals(4, OddModule.buffers(spoiled)[2]);
    }
  }

  @Test
  void puttingBackLeavesTheBatchThatTheModuleKept() throws Exception {
    try (Digits digits = OddModule.load();
        Trainer trainer = digits.trainer(Digits.config(builder("").build()))) {
      digits.train(trainer, 1);
      NDArray batch = trainer.getManager().full(Digits.INPUT, Float.NaN);
      try (GradientCollector collector = trainer.newGradientCollector()) {
        collector.backward(trainer.forward(new NDList(batch)).head().sum());
      }
      trainer.step();
      assertTrue(batch.isNaN().all().getBoolean());
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "exact", "topk:0.1"})
  void runThatStopsInMidBatchResumesToTheSameBits(String compression, @TempDir Path folder)
      throws Exception {
    try (Digits unbroken = OddModule.load();
        Digits stopped = OddModule.load();
        Digits resumed = OddModule.load()) {
      float[] expected = unbroken.train(Digits.config(builder(compression).build()), 6);
      try (Trainer trainer =
          stopped.trainer(Digits.config(builder(compression).optCheckpoint(folder, 0).build()))) {
        stopped.train(trainer, 3);
        stopped.backward(trainer);
      }
      for (int batch = 0; batch < 3; batch++) {
        resumed.nextBatch().close();
      }
      assertArrayEquals(
          expected,
          resumed.train(
              Digits.config(
                  builder(compression).optCheckpoint(folder, 0).optOwnDataPosition(true).build()),
              3));
      assertArrayEquals(OddModule.buffers(unbroken), OddModule.buffers(resumed));
    }
  }

  @Test
  void statisticsThatWereLoadedAreWhatSkippingGoesBackTo(@TempDir Path folder) throws Exception {
    try (Digits digits = Digits.normalized();
        Trainer trainer = digits.trainer(Digits.config(builder("").build()))) {
      float[] saved = digits.train(trainer, 2);
      digits.model.save(folder, "digits");
      digits.train(trainer, 2);
      digits.model.load(folder, "digits");
      digits.backwardOnNan(trainer);
      trainer.step();
      assertArrayEquals(saved, digits.weights());
    }
  }
}
