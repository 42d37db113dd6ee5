package dev.gradwire;

import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.BatchSampler;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Sampler;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.listener.EarlyStoppingListener.EarlyStoppedException;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.SaveModelTrainingListener;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.translate.TranslateException;
import ai.djl.util.Progress;
import ai.djl.util.RandomUtils;
import dev.gradwire.testing.Checks;
import dev.gradwire.testing.Digits;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Runs that are interrupted by an exception, and resume through {@code fit}. */
class FitTest {
  private static final int SIZE = 5 * Digits.BATCH - 3;

  @TempDir Path folder;

  static Stream<Named<Function<Digits, Dataset>>> datasets() {
    return Stream.of(
        Named.of("an ArrayDataset", digits -> digits.dataset(SIZE).build()),
        Named.of(
            "a sampler with its own generator",
            digits -> digits.dataset(SIZE).setSampling(ownSampler(new Random(5))).build()),
        Named.of(
            "a sampler that draws as it goes",
            digits -> digits.dataset(SIZE).setSampling(ownSampler(RandomUtils.RANDOM)).build()),
        Named.of(
            "a plain Dataset",
            digits -> plain(digits.dataset(SIZE).addTransform(Digits::randomFlip).build())));
  }

  @ParameterizedTest(name = "{0}")
  @MethodSource("datasets")
  void resumesAtEveryBatchAndRepeatsNone(Function<Digits, Dataset> data) {
    Recorder whole = new Recorder(-1);
    float[] expected = fit(folder.resolve("whole"), data, 3, whole);
    assertEquals(3 * 5, whole.events.stream().filter(event -> event.startsWith("batch")).count());
    assertNotEquals(whole.events.get(0), whole.events.get(7), "the epochs were not shuffled");

    List<String> events = new ArrayList<>();
    float[][] result = new float[1][];
    String log =
        Checks.logOf(
            () -> {
              while (result[0] == null) {
                Recorder once = new Recorder(1);
                result[0] = fit(folder.resolve("pieces"), data, 3, once);
                events.addAll(once.events);
              }
            });
    assertEquals(whole.events, events);
    assertArrayEquals(expected, result[0]);
    assertFalse(log.contains("WARN"), log);
  }

  @Test
  void finishedRunDoesNothingAndCanBeExtended() {
    Function<Digits, Dataset> data = digits -> digits.dataset(SIZE).build();
    float[] expected = fit(folder.resolve("whole"), data, 3, new Recorder(-1));
    fit(folder, data, 2, new Recorder(-1));
    Recorder again = new Recorder(-1);
    fit(folder, data, 2, again);
    assertEquals(List.of(), again.events);
    assertArrayEquals(expected, fit(folder, data, 3, new Recorder(-1)));
  }

  @Test
  void resumesBetweenTwoFits() throws Exception {
    List<float[]> ends = new ArrayList<>();
    for (String run : List.of("whole", "first half", "rest")) {
      Gradwire gradwire =
          Gradwire.builder()
              .optCheckpoint(folder.resolve(run.equals("whole") ? "a" : "b"), 0)
              .build();
      try (Digits digits = Digits.normalized()) {
        Trainer trainer = digits.trainer(Digits.config(gradwire));
        trainer.getManager().randomNormal(new Shape(3));
        gradwire.fit(trainer, 1, digits.dataset(SIZE).build(), null);
        if (!run.equals("first half")) {
          gradwire.fit(trainer, 1, digits.dataset(SIZE + 1).build(), null);
          ends.add(digits.weights());
        }
      }
    }
    assertArrayEquals(ends.get(0), ends.get(1));
  }

  @Test
  void trainerForEachEpochGoesOnInTheData() throws Exception {
    for (int epochs : new int[] {2, 3}) {
      Gradwire gradwire =
          Gradwire.builder().optCheckpoint(folder, 0).optResumeLaterTrainers(true).build();
      try (Digits digits = Digits.normalized()) {
        Dataset data = digits.dataset(SIZE).build();
        for (int epoch = 0; epoch < epochs; epoch++) {
          try (Trainer trainer = digits.trainer(Digits.config(gradwire))) {
            gradwire.fit(trainer, 1, data, null);
          }
        }
        assertEquals(5 * epochs, gradwire.getStep());
      }
    }
  }

  @Test
  void listenersKeepTheirEpochNumbersAndPatience() throws Exception {
    Path models = folder.resolve("models");
    List<Integer> stops = new ArrayList<>();
    for (int epochs : new int[] {2, 9, 9}) {
      Gradwire gradwire = Gradwire.builder().optCheckpoint(folder, 0).build();
      try (Digits digits = Digits.mlp();
          Trainer trainer =
              digits.trainer(
                  Digits.config(TrainingListener.Defaults.basic())
                      .addTrainingListeners(
                          gradwire,
                          new SaveModelTrainingListener(models.toString(), "m", 1),
                          EarlyStoppingListener.builder()
                              .optEpochPatience(3)
                              .optEarlyStopPctImprovement(99)
                              .build()))) {
        try {
          gradwire.fit(trainer, epochs, digits.dataset(SIZE).build(), digits.dataset(SIZE).build());
        } catch (EarlyStoppedException e) {
          stops.add(e.getStopEpoch());
        }
        assertEquals(Math.min(epochs, 4), trainer.getTrainingResult().getEpoch());
        assertTrue(trainer.getTrainingResult().getValidateLoss() > 0);
      }
    }
    assertEquals(List.of(4, 4), stops);
    assertEquals(
        Set.of("m-0001.params", "m-0002.params", "m-0003.params", "m-0004.params"),
        Set.of(models.toFile().list()));
  }

  @Test
  void seededSplitDependsOnTheSeedAloneAndLeavesTheGeneratorAlone() throws Exception {
    try (Digits digits = Digits.mlp()) {
      ArrayDataset all = digits.dataset(SIZE).build();
      List<NDArray> firsts = new ArrayList<>();
      for (int seed : new int[] {1, 1, 2}) {
        RandomUtils.RANDOM.setSeed(firsts.size());
        RandomAccessDataset part =
            Gradwire.builder().optSeed(seed).build().randomSplit(all, 1, 1)[0];
        assertEquals(new Random(firsts.size()).nextInt(), RandomUtils.nextInt());
        firsts.add(part.get(digits.model.getNDManager(), 0).getData().head());
      }
      assertEquals(firsts.get(0), firsts.get(1));
      assertNotEquals(firsts.get(0), firsts.get(2));
      RandomAccessDataset[] parts = Gradwire.listener().randomSplit(all, 3, 1);
      assertEquals(List.of(57L, 20L), List.of(parts[0].size(), parts[1].size()));
      assertRefused(
          IllegalArgumentException.class,
          "ratios",
          () -> Gradwire.listener().randomSplit(all, 1, -1));
    }
  }

  @Test
  void refusesTrainerThatLacksTheListener() {
    try (Digits digits = Digits.mlp()) {
      Trainer trainer = digits.trainer(Digits.config());
      assertRefused(
          IllegalArgumentException.class,
          "addTrainingListeners",
          () -> Gradwire.builder().build().fit(trainer, 1, digits.dataset(SIZE).build(), null));
    }
  }

  /** Returns the weights, or null if the recorder interrupted the run. */
  private static float[] fit(
      Path checkpoints, Function<Digits, Dataset> data, int epochs, Recorder recorder) {
    Gradwire gradwire = Gradwire.builder().optCheckpoint(checkpoints, 0).build();
    try (Digits digits = Digits.normalized();
        Trainer trainer =
            digits.trainer(
                Digits.config(gradwire, new EvaluatorTrainingListener(), recorder)
                    .addEvaluator(new Accuracy()))) {
      gradwire.fit(
          trainer,
          epochs,
          data.apply(digits),
          gradwire.shard(digits.dataset(Digits.BATCH).build()));
      return digits.weights();
    } catch (ArithmeticException e) {
      return null;
    } catch (IOException | TranslateException e) {
      throw new AssertionError(e);
    }
  }

  private static Sampler ownSampler(Random random) {
    return new BatchSampler(
        dataset -> Stream.generate(() -> (long) random.nextInt(SIZE)).limit(SIZE).iterator(),
        Digits.BATCH);
  }

  private static Dataset plain(Dataset dataset) {
    return new Dataset() {
      @Override
      public Iterable<Batch> getData(NDManager manager) throws IOException, TranslateException {
        return dataset.getData(manager);
      }

      @Override
      public void prepare(Progress progress) {}
    };
  }

  /** Records events, and throws in the middle of the batch after a given number. */
  private static final class Recorder extends TrainingListenerAdapter {
    final List<String> events = new ArrayList<>();
    private int batchesLeft;

    Recorder(int batches) {
      batchesLeft = batches;
    }

    @Override
    public void onTrainingBatch(Trainer trainer, BatchData data) {
      if (batchesLeft-- == 0) {
        throw new ArithmeticException();
      }
      events.add("batch " + data.getBatch().getProgress() + data.getBatch().getIndices());
    }

    @Override
    public void onValidationBatch(Trainer trainer, BatchData data) {
      events.add("validation");
    }

    @Override
    public void onEpoch(Trainer trainer) {
      events.add("epoch " + new TreeMap<>(trainer.getTrainingResult().getEvaluations()));
    }
  }
}
