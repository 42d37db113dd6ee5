package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.translate.TranslateException;
import dev.gradwire.Gradwire;
import dev.gradwire.testing.Child;
import dev.gradwire.testing.Digits;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Real processes that are killed and restarted. */
class KillTest {
  private static final int EPOCHS = 8;
  private static final int BATCHES = 12;

  /** What -Xcheck:jni says while DJL and its JNA load. */
  private static final String JNI_WARNING_OF_OTHERS =
      "WARNING in native method.*\n(\t.*\n)*?\tat (com.sun.jna.Native.load|.*torchShowConfig)";

  @TempDir Path folder;

  private enum Program {
    /** A loop of its own, with random flips and two batches a step. */
    ACCUMULATION(BATCHES / 2, 4),
    PREFETCHING(BATCHES, 5),
    SAVING_ON_EACH_EPOCHS_LAST_STEP(BATCHES, BATCHES);

    final int steps;
    final int interval;

    Program(int stepsAnEpoch, int interval) {
      steps = EPOCHS * stepsAnEpoch;
      this.interval = interval;
    }
  }

  @ParameterizedTest
  @EnumSource
  void endsWithTheSameBitsAsRunThatWasNeverStopped(Program program) throws Exception {
    String expected = weightsIn(Child.run(child(program, folder.resolve("whole"), -1)));

    Random random = new Random(program.ordinal());
    for (int kill = 1; kill <= 4; kill++) {
      int moment = kill * program.steps / 5 - random.nextInt(3);
      // The child goes on past that step, but no further than the next kill's.
      try (Child child = Child.start(child(program, folder, moment + 5))) {
        child.await("step " + moment + "\n");
        Thread.sleep(random.nextInt(15));
      }
    }
    String last = Child.run(child(program, folder, -1));
    assertContains(last, "Resumed from step");
    assertFalse(last.replaceAll(JNI_WARNING_OF_OTHERS, "").contains("WARN"), last);
    assertEquals(expected, weightsIn(last));
  }

  @Test
  void secondJobIsRefusedAndExitSavesTrainerThatWasNeverClosed() throws Exception {
    try (Child child = Child.start(child(Program.PREFETCHING, folder, 7))) {
      child.await("step 7\n");
      try (Child second = Child.start(child(Program.PREFETCHING, folder, -1))) {
        second.await("another job or trainer is using the checkpoint folder");
      }
      child.terminate();
    }
    assertContains(Child.run(child(Program.PREFETCHING, folder, -1)), "Resumed from step 7 ");
  }

  private static ProcessBuilder child(Program program, Path checkpoints, int pauseAt) {
    return Child.java(Victim.class, program, checkpoints, pauseAt);
  }

  private static String weightsIn(String output) {
    return output.substring(output.indexOf("weights ["));
  }

  static final class Victim extends TrainingListenerAdapter {
    private final Gradwire gradwire;
    private final int pauseAt;

    private Victim(Gradwire gradwire, int pauseAt) {
      this.gradwire = gradwire;
      this.pauseAt = pauseAt;
    }

    public static void main(String[] args) throws IOException, TranslateException {
      Program program = Program.valueOf(args[0]);
      Gradwire gradwire =
          Gradwire.builder()
              .optCheckpoint(Path.of(args[1]), program.interval)
              .optClipGlobalNorm(1)
              .build();
      DefaultTrainingConfig config =
          Digits.config(gradwire, new Victim(gradwire, Integer.parseInt(args[2])));
      try (Digits digits = Digits.normalized()) {
        ArrayDataset.Builder data = digits.dataset(BATCHES * Digits.BATCH);
        if (program == Program.PREFETCHING) {
          config.optExecutorService();
          data.optPrefetchNumber(8);
        } else {
          data.addTransform(Digits::randomFlip);
        }
        Dataset validation = digits.dataset(40).addTransform(Digits::randomFlip).build();
        Trainer trainer = digits.trainer(config);
        if (program == Program.ACCUMULATION) {
          accumulate(trainer, gradwire.shard(data.build()), validation);
        } else {
          gradwire.fit(trainer, EPOCHS, data.build(), validation);
        }
        System.out.println("weights " + Arrays.toString(digits.weights()));
      }
    }

    private static void accumulate(Trainer trainer, Dataset training, Dataset validation)
        throws IOException, TranslateException {
      int batches = 0;
      for (int epoch = 0; epoch < EPOCHS; epoch++) {
        for (Batch batch : trainer.iterateDataset(training)) {
          EasyTrain.trainBatch(trainer, batch);
          if (++batches % 2 == 0) {
            trainer.step();
          }
          batch.close();
        }
        EasyTrain.evaluateDataset(trainer, validation);
      }
    }

    @Override
    public void onTrainingBatch(Trainer trainer, BatchData batch) {
      System.out.println("step " + gradwire.getStep());
      if (gradwire.getStep() == pauseAt) {
        new CompletableFuture<>().join();
      }
    }
  }
}
