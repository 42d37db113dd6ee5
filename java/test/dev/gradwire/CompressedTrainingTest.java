package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Checks;
import dev.gradwire.testing.CustomSgd;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Side;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Compression in a trainer or a server that is alone. */
class CompressedTrainingTest {
  @TempDir Path folder;

  @Test
  void exactCompressionGivesTheBitsOfNone() {
    Function<Gradwire, float[]> twoTrainers =
        gradwire -> {
          try (Digits digits = Digits.normalized()) {
            TrainingConfig config = Digits.config(gradwire);
            digits.train(config, 6);
            digits.parameter(0).freeze(true);
            return digits.train(config, 6);
          }
        };
    assertArrayEquals(
        twoTrainers.apply(Gradwire.builder().build()),
        twoTrainers.apply(compressing("exact").build()));
  }

  @Test
  void aLoneTrainerShowsItsBytesAndLosesNothingThatItHeldBack() {
    float[] dense;
    try (Digits digits = new Digits(Networks.mlp(500, 10))) {
      dense = digits.train(sgd(Gradwire.listener()), 40);
    }
    Gradwire gradwire = compressing("topk:0.01,values=bf16").build();
    try (Digits digits = new Digits(Networks.mlp(500, 10));
        Trainer trainer = digits.trainer(sgd(gradwire))) {
      digits.train(trainer, 40);
      ByteCounts steps = gradwire.getBytes();
      assertEquals(40L * Float.BYTES * dense.length, steps.getDense());
      assertTrue(steps.getRatio() > 100, steps::toString);
      gradwire.finish();
      assertTrue(gradwire.getBytes().getUp() >= steps.getUp() + Float.BYTES * dense.length);
      assertClose(dense, digits.weights(), 5e-3);
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "topk:0.05",
        "sign; send=gradient",
        "preset=dore",
        "preset=randmcm",
        "preset=dgc",
        "int8; average=3"
      })
  void aRunThatThrowsResumesToTheSameBits(String spec) throws Exception {
    float[] unbroken = fit(compressing(spec).optCheckpoint(folder.resolve("a"), 0), 0, -1);
    Gradwire.Builder saving = compressing(spec).optCheckpoint(folder.resolve("b"), 4);
    assertThrows(ArithmeticException.class, () -> fit(saving, 0, 3));
    assertThrows(ArithmeticException.class, () -> fit(saving, 3, 4));
    assertArrayEquals(unbroken, fit(saving, 7, -1));
    assertArrayEquals(unbroken, fit(saving, 15, 0), "a finished run is finished again");
  }

  @ParameterizedTest
  @ValueSource(strings = {"int8", "preset=mcm; average=on", "topk:0.1,values=int4"})
  void weightsThatTheProgramSetsAreKept(String spec) {
    try (Digits digits = Digits.mlp()) {
      NDArray bias;
      try (Trainer trainer = digits.trainer(sgd(compressing(spec).build()))) {
        digits.train(trainer, 3);
        bias = digits.parameter(1).getArray();
        bias.stopGradient().subi(100);
        digits.train(trainer, 40);
        assertTrue(bias.max().getFloat() < -90);
        bias.set(new float[12]);
      }
      assertArrayEquals(new float[12], bias.toFloatArray());
    }
  }

  @Test
  void twoOpenTrainersTakeTurnsAndCloseInAnyOrder() {
    Function<Supplier<Gradwire>, float[]> inTurns =
        gradwire -> {
          Digits digits = Digits.mlp();
          try (Trainer first = digits.trainer(sgd(gradwire.get()));
              Trainer second = digits.trainer(Digits.config(gradwire.get()))) {
            Stream.of(first, second, first, second).forEach(each -> digits.train(each, 2));
            float[] weights = digits.weights();
            assertEquals("", Checks.logOf(digits::close));
            return weights;
          }
        };
    assertArrayEquals(
        inTurns.apply(Gradwire::listener), inTurns.apply(compressing("exact")::build));
  }

  @Test
  void aLoopThatFinishesEachEpochResumesToTheSameBits() throws Exception {
    List<float[]> ends = new ArrayList<>();
    List<Integer> stepsMade = new ArrayList<>();
    for (long failAt : new long[] {-1, 8, -1}) {
      Gradwire gradwire =
          compressing("topk:0.05; average=on")
              .optCheckpoint(folder.resolve(ends.isEmpty() ? "a" : "b"), 7)
              .build();
      int steps = 0;
      try (Digits digits = Digits.mlp();
          Trainer trainer = digits.trainer(Digits.config(gradwire))) {
        Dataset data = gradwire.shard(digits.dataset(3 * Digits.BATCH).build());
        for (int epoch = 0; epoch < 4; epoch++) {
          for (Batch batch : trainer.iterateDataset(data)) {
            if (gradwire.getStep() == failAt) {
              throw new ArithmeticException();
            }
            EasyTrain.trainBatch(trainer, batch);
            trainer.step();
            steps++;
          }
          gradwire.finish();
        }
        ends.add(digits.weights());
      } catch (ArithmeticException e) {
        assertEquals(8, gradwire.getStep());
      }
      stepsMade.add(steps);
    }
    assertEquals(List.of(12, 8, 4), stepsMade);
    assertArrayEquals(ends.get(0), ends.get(1));
  }

  @Test
  void theSeedDecidesTheDraws() throws Exception {
    float[][] weights = new float[3][];
    for (int i = 0; i < weights.length; i++) {
      try (Digits digits = Digits.mlp()) {
        weights[i] = digits.train(Digits.config(compressing("qsgd:2").optSeed(i / 2).build()), 3);
      }
    }
    assertArrayEquals(weights[0], weights[1]);
    assertFalse(Arrays.equals(weights[0], weights[2]));
  }

  @ParameterizedTest
  @ValueSource(strings = {"topk:0.1", "topk:0.1; send=gradient"})
  void aNanIsRefusedBeforeAnythingChanges(String spec) {
    // No dropout, whose draws for the bad batch would change those of the next.
    Supplier<Digits> network =
        () -> new Digits(Networks.mlp(12).add(BatchNorm.builder().build()).add(Networks.mlp(10)));
    float[] expected;
    try (Digits plain = network.get();
        Trainer trainer = plain.trainer(Digits.config(compressing(spec).build()))) {
      expected = plain.train(trainer, 6);
    }
    try (Digits digits = network.get();
        Trainer trainer = digits.trainer(Digits.config(compressing(spec).build()))) {
      float[] before = digits.train(trainer, 2);
      digits.backwardOnNan(trainer);
      assertRefused(GradwireException.class, "NaN", trainer::step);
      assertArrayEquals(before, digits.weights());
      assertArrayEquals(expected, digits.train(trainer, 4));
    }
  }

  @Test
  void aRuleThatMatchesNothingIsRefused() {
    try (Digits digits = Digits.mlp()) {
      Gradwire gradwire = compressing("sign; [*bais]=exact; [*weight]=int8").build();
      Trainer trainer = digits.trainer(Digits.config(gradwire));
      float[] before = digits.weights();
      assertRefused(
          GradwireException.class,
          "\"*bais\" matches no parameter",
          () -> digits.train(trainer, 1));
      assertArrayEquals(before, digits.weights());
    }
  }

  @Test
  void anOptimizerOfOnesOwnIsRefused() {
    assertRefused(
        GradwireException.class,
        "Compression needs",
        () -> new NativeParameterServer(new CustomSgd(), Compression.parse("sign")));
  }

  @Test
  void aBareServerSendsTheLargestFirstAndTheRestLater() {
    Optimizer optimizer = Optimizer.sgd().setLearningRateTracker(Tracker.fixed(1)).build();
    try (NDManager manager = NDManager.newBaseManager();
        NativeParameterServer server =
            new NativeParameterServer(optimizer, Compression.parse("topk:0.01; send=gradient"))) {
      NDArray[] weights = {manager.zeros(new Shape(100))};
      NDArray gradient = manager.zeros(new Shape(100));
      gradient.set(Arrays.copyOf(new float[] {1, -3, 2}, 100));
      float[][] expected = {{0, 3, 0}, {0, 3, -2}, {-1, 3, -2}};
      for (float[] each : expected) {
        server.update("w", new NDArray[] {gradient}, weights);
        assertArrayEquals(Arrays.copyOf(each, 100), weights[0].toFloatArray());
        gradient = gradient.zerosLike();
      }
      assertEquals(1200, server.getBytes().getDense());
      assertTrue(server.getBytes().getRatio() > 15, server.getBytes()::toString);
    }
  }

  private static Gradwire.Builder compressing(String spec) {
    return Gradwire.builder().optCompression(Compression.parse(spec));
  }

  private static TrainingConfig sgd(Gradwire gradwire) {
    return Side.STOCK
        .config(Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.05f)).build())
        .addTrainingListeners(gradwire);
  }

  /** Checks where it resumes, and throws in the batch after {@code failAt} steps of this call. */
  private static float[] fit(Gradwire.Builder builder, int resumesAt, int failAt) throws Exception {
    TrainingListenerAdapter failing =
        new TrainingListenerAdapter() {
          private int batches;

          @Override
          public void onTrainingBatch(Trainer trainer, BatchData data) {
            if (batches++ == failAt) {
              throw new ArithmeticException();
            }
          }
        };
    try (Gradwire gradwire = builder.build();
        Digits digits = Digits.normalized();
        Trainer trainer = digits.trainer(Digits.config(gradwire, failing))) {
      assertEquals(resumesAt, gradwire.getStep());
      gradwire.fit(trainer, 3, digits.dataset(5 * Digits.BATCH).build(), null);
      assertEquals(15, gradwire.getStep());
      return digits.weights();
    }
  }
}
