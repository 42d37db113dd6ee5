package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;

import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.listener.SaveModelTrainingListener;
import ai.djl.training.listener.TrainingListener;
import dev.gradwire.Cluster;
import dev.gradwire.Compression;
import dev.gradwire.Gradwire;
import dev.gradwire.testing.Child;
import dev.gradwire.testing.Digits;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Whenever a worker saves its model, the file has the weights that training would end with. */
class SavedModelTest {
  private static final List<String> SPECS = List.of("topk:0.01", "down=topk:0.01", "average=on");

  @TempDir Path folder;

  @Test
  void everyWorkerSavesTheTrainedModel() throws Exception {
    try (Processes job = new Processes()) {
      ProcessBuilder program = Child.java(Programs.class, folder);
      List<Child> workers = List.of(job.work(0, 2, program), job.work(1, 2, program));
      for (int rank = 0; rank < 2; rank++) {
        String output = workers.get(rank).finish();
        for (int spec = 0; spec < SPECS.size(); spec++) {
          // A run that saves nothing shows what each file should hold.
          String one = "unsaved1-" + spec + " ends with ";
          String two = "unsaved2-" + spec + " ends with ";
          assertContains(output, two + hash(rank, "after" + spec, 0));
          assertContains(output, two + hash(rank, "before" + spec, 2));
          assertContains(output, one + hash(rank, "each" + spec, 1));
          assertContains(output, two + hash(rank, "each" + spec, 2));
          assertContains(output, "each" + spec + " ends with " + hash(rank, "each" + spec, 2));
          assertContains(output, one + hash(0, "first" + spec, 1));
        }
        assertContains(output, "half ends with " + hash(rank, "half", 0));
      }
    }
    assertArrayEquals(load(0, "half", 0), load(1, "half", 0));
  }

  private int hash(int rank, String name, int epoch) throws Exception {
    return Arrays.hashCode(load(rank, name, epoch));
  }

  private float[] load(int rank, String name, int epoch) throws Exception {
    try (Digits digits = Digits.normalized()) {
      digits.model.load(
          folder.resolve("worker" + rank),
          name,
          epoch == 0 ? null : Map.of("epoch", Integer.toString(epoch)));
      return digits.weights();
    }
  }

  static final class Programs {
    private final Cluster cluster = Cluster.fromEnvironment();
    private final Path own;

    private Programs(Path folder) {
      own = folder.resolve("worker" + cluster.getRank());
    }

    public static void main(String[] args) throws Exception {
      Programs programs = new Programs(Path.of(args[0]));
      for (int spec = 0; spec < SPECS.size(); spec++) {
        programs.compress(spec);
      }
      programs.endAtDifferentTimes();
    }

    private void compress(int spec) throws Exception {
      for (String kind : List.of("unsaved1-", "unsaved2-", "after", "before", "each", "first")) {
        String name = kind + spec;
        Gradwire gradwire =
            Gradwire.builder()
                .optCluster(cluster)
                .optCompression(Compression.parse(SPECS.get(spec)))
                .build();
        TrainingListener saver =
            new SaveModelTrainingListener(own.toString(), name, kind.equals("before") ? -1 : 1);
        TrainingListener[] listeners =
            Map.of(
                    "before", new TrainingListener[] {saver, gradwire},
                    "each", new TrainingListener[] {gradwire, saver},
                    "first",
                        Stream.concat(Stream.of(gradwire), Stream.of(gradwire.onRankZero(saver)))
                            .toArray(TrainingListener[]::new))
                .getOrDefault(kind, new TrainingListener[] {gradwire});
        try (Digits digits = Digits.normalized()) {
          try (Trainer trainer = digits.trainer(Digits.config(listeners))) {
            if (kind.equals("after")) {
              EasyTrain.fit(trainer, 2, gradwire.shard(digits.dataset(128).build()), null);
              digits.model.save(own, name);
            } else {
              gradwire.fit(
                  trainer, kind.equals("unsaved1-") ? 1 : 2, digits.dataset(128).build(), null);
            }
          }
          System.out.println(name + " ends with " + Arrays.hashCode(digits.weights()));
        }
      }
    }

    private void endAtDifferentTimes() throws Exception {
      try (Digits digits = Digits.normalized()) {
        try (Trainer trainer =
            digits.trainer(Digits.config(Gradwire.builder().optCluster(cluster).build()))) {
          EasyTrain.fit(trainer, 2, digits.dataset(64 * (1 + cluster.getRank())).build(), null);
          digits.model.save(own, "half");
        }
        System.out.println("half ends with " + Arrays.hashCode(digits.weights()));
      }
    }
  }
}
