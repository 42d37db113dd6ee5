package dev.gradwire;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ai.djl.training.Trainer;
import ai.djl.training.listener.TrainingListenerAdapter;
import dev.gradwire.testing.Digits;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A resumed run has frozen what the interrupted one had. An epoch here is three steps. */
class FreezingTest {
  @ParameterizedTest
  @CsvSource({"2, 4", "3, 7", "4, 9", "6, 10"})
  void followsWhatListenersFroze(int firstStop, int secondStop, @TempDir Path folder)
      throws Exception {
    float[] expected = fit(folder.resolve("unbroken"), -1);
    for (int stop : new int[] {firstStop, secondStop}) {
      assertThrows(ArithmeticException.class, () -> fit(folder.resolve("resumed"), stop));
    }
    assertArrayEquals(expected, fit(folder.resolve("resumed"), -1));
  }

  @Test
  void leavesWhatTheProgramChoosesAtItsStart(@TempDir Path folder) {
    for (boolean frozen : new boolean[] {true, false}) {
      try (Digits digits = Digits.mlp();
          Trainer trainer =
              digits.trainer(
                  Digits.config(
                      Gradwire.builder()
                          .optCheckpoint(folder, 0)
                          .optOwnDataPosition(true)
                          .build()))) {
        digits.parameter(0).freeze(frozen);
        float before = digits.weights()[20];
        float after = digits.train(trainer, 2)[20];
        assertNotEquals(frozen, before != after);
      }
    }
  }

  /** Unfreezes the first layer after epoch 1, and freezes the second after epoch 2. */
  private static float[] fit(Path folder, int stopAt) throws Exception {
    Gradwire gradwire = Gradwire.builder().optCheckpoint(folder, 1).build();
    try (Digits digits = Digits.mlp()) {
      TrainingListenerAdapter schedule =
          new TrainingListenerAdapter() {
            @Override
            public void onEpoch(Trainer trainer) {
              if (gradwire.getStep() == 3) {
                digits.parameter(0).freeze(false);
              } else if (gradwire.getStep() == 6) {
                digits.parameter(2).freeze(true);
              }
            }

            @Override
            public void onTrainingBatch(Trainer trainer, BatchData data) {
              if (gradwire.getStep() == stopAt) {
                throw new ArithmeticException("a bad batch");
              }
            }
          };
      try (Trainer trainer = digits.trainer(Digits.config(gradwire, schedule))) {
        digits.parameter(0).freeze(true);
        gradwire.fit(trainer, 4, digits.dataset(3 * Digits.BATCH).build(), null);
      }
      return digits.weights();
    }
  }
}
