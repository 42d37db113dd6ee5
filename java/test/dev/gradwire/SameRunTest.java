package dev.gradwire;

import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ai.djl.Model;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.loss.Loss;
import ai.djl.translate.TranslateException;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Rows;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A run that is not the checkpoint's is made so, or is refused before its first step. */
class SameRunTest {
  @TempDir Path folder;

  private final List<Integer> trained = new ArrayList<>();
  private final List<Integer> validated = new ArrayList<>();
  private long failAt = -1;

  @Test
  void splitWithNoSeedIsThatOfTheFirstStart() throws Exception {
    for (int epochs = 1; epochs <= 3; epochs++) {
      int total = epochs;
      run(
          saving(),
          (gradwire, trainer) -> {
            Dataset[] parts = Rows.numbered(trainer.getManager(), 200, 8).randomSplit(8, 2);
            gradwire.fit(trainer, total, parts[0], parts[1]);
          });
    }
    assertEquals(List.of(3 * 160, 3 * 40), List.of(trained.size(), validated.size()));
    assertEquals(
        range(200),
        sorted(Stream.concat(trained.stream().distinct(), validated.stream().distinct())));
  }

  @Test
  void otherDataIsRefusedOrTrainedFromItsStart() throws Exception {
    assertEquals(16, run(saving(), fit(2, 64, 8)));
    trained.clear();
    assertRefused(
        GradwireException.class,
        "the training data is not that of the checkpoint",
        () -> run(saving(), fit(2, 80, 8)));
    assertEquals(List.of(), trained);
    assertEquals(16 + 20, run(saving().optAllowDataChange(true), fit(2, 80, 8)));
    assertEquals(16 + 20, run(saving(), fit(2, 80, 8)));
  }

  @ParameterizedTest
  @ValueSource(ints = {4, 5, 16, 100})
  void epochThatResumesWithAnotherBatchSizeHasEachRowOnce(int batch) throws Exception {
    interruptAt(3);
    run(saving(), fit(1, 64, batch));
    assertEquals(range(64), sorted(trained.stream()));
  }

  @Test
  void anotherOrderIsRefusedInTheMiddleOfAnEpoch() throws Exception {
    interruptAt(3);
    assertRefused(
        GradwireException.class,
        "the batches of this epoch are not those",
        () -> run(saving().optSeed(1), fit(1, 64, 8)));
    assertEquals(8, run(saving(), fit(1, 64, 8)));
    assertEquals(range(64), sorted(trained.stream()));
  }

  @Test
  void easyTrainCannotRepeatTheEpochsThatItHasFinished() throws Exception {
    assertEquals(
        6, run(saving(), (gradwire, trainer) -> EasyTrain.fit(trainer, 2, twelve(trainer), null)));
    assertRefused(
        GradwireException.class,
        "optOwnDataPosition",
        () ->
            run(saving(), (gradwire, trainer) -> EasyTrain.fit(trainer, 4, twelve(trainer), null)));
    assertRefused(
        GradwireException.class,
        "their place in the data is not known",
        () -> run(saving(), fit(4, 12, 4)));
    assertEquals(
        12,
        run(
            saving().optOwnDataPosition(true),
            (gradwire, trainer) ->
                EasyTrain.fit(trainer, 4 - (int) gradwire.getStep() / 3, twelve(trainer), null)));
  }

  @Test
  void easyTrainOverShardGoesOnWhereItWas() throws Exception {
    for (int epochs : new int[] {2, 4}) {
      assertEquals(
          3 * epochs,
          run(
              saving(),
              (gradwire, trainer) ->
                  EasyTrain.fit(trainer, epochs, gradwire.shard(twelve(trainer)), null)));
    }
  }

  @Test
  void ruleThatMatchesNothingIsRefusedWithAName() {
    try (Digits digits = Digits.mlp()) {
      Gradwire gradwire =
          Gradwire.builder().optCompression(Compression.parse("qsgd:1;[bias]=exact")).build();
      assertRefused(
          GradwireException.class,
          "matches no parameter. A pattern must cover a whole name, such as \"02Linear_bias\"",
          () -> digits.train(Digits.config(gradwire), 1));
      assertEquals(0, gradwire.getStep());
    }
  }

  private void interruptAt(int step) {
    failAt = step;
    assertThrows(ArithmeticException.class, () -> run(saving(), fit(1, 64, 8)));
    failAt = -1;
  }

  private Gradwire.Builder saving() {
    return Gradwire.builder().optCheckpoint(folder, 0);
  }

  private static Dataset twelve(Trainer trainer) {
    return Rows.numbered(trainer.getManager(), 12, 4);
  }

  private static Program fit(int epochs, int rows, int batch) {
    return (gradwire, trainer) ->
        gradwire.fit(trainer, epochs, Rows.numbered(trainer.getManager(), rows, batch), null);
  }

  /** Returns the step that it ends at. */
  private long run(Gradwire.Builder builder, Program program)
      throws IOException, TranslateException {
    Gradwire gradwire = builder.build();
    TrainingListenerAdapter recorder =
        new TrainingListenerAdapter() {
          @Override
          public void onTrainingBatch(Trainer trainer, BatchData data) {
            if (gradwire.getStep() == failAt) {
              throw new ArithmeticException();
            }
            record(data, trained);
          }

          @Override
          public void onValidationBatch(Trainer trainer, BatchData data) {
            record(data, validated);
          }

          private void record(BatchData data, List<Integer> rows) {
            for (float row : data.getBatch().getLabels().head().toFloatArray()) {
              rows.add((int) row);
            }
          }
        };
    try (Model model = Model.newInstance("rows")) {
      model.setBlock(Linear.builder().setUnits(1).build());
      try (Trainer trainer =
          model.newTrainer(
              new DefaultTrainingConfig(Loss.l1Loss()).addTrainingListeners(gradwire, recorder))) {
        trainer.initialize(new Shape(1, 1));
        program.run(gradwire, trainer);
      }
    }
    return gradwire.getStep();
  }

  private static List<Integer> range(int end) {
    return sorted(IntStream.range(0, end).boxed());
  }

  private static List<Integer> sorted(Stream<Integer> rows) {
    return rows.sorted().collect(Collectors.toList());
  }

  private interface Program {
    void run(Gradwire gradwire, Trainer trainer) throws IOException, TranslateException;
  }
}
