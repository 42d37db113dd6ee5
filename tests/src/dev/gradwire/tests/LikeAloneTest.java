package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.BlockOptimizer;
import dev.gradwire.Cluster;
import dev.gradwire.Compression;
import dev.gradwire.FitOptions;
import dev.gradwire.Gradwire;
import dev.gradwire.GradwireException;
import dev.gradwire.Group;
import dev.gradwire.Lamb;
import dev.gradwire.ParameterKind;
import dev.gradwire.Recipe;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Child;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.OddModule;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.lang.reflect.Field;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Two workers with the same batches do what the same DJL program does alone. */
class LikeAloneTest {
  @Test
  void jobEqualsOneTrainer(@TempDir Path folder) throws Exception {
    Map<String, float[]> alone = new Programs(folder.resolve("alone")).run();
    try (Processes processes = new Processes()) {
      ProcessBuilder program = Child.java(Programs.class, folder.resolve("job"));
      for (Child worker : List.of(processes.work(0, 2, program), processes.work(1, 2, program))) {
        String output = worker.finish();
        alone.forEach(
            (name, expected) ->
                assertClose(expected, parse(output, name), name.contains("int8") ? 0.01 : 1e-5));
        assertContains(output, "refused: ");
        assertContains(output, "Linear_weight\": the program has written to it between steps");
      }
    }
    assertEquals(-1, alone.get("buffers")[0]);
    assertEquals(1, alone.get("buffers")[1]);

    // The job's last checkpoints, on one worker.
    try (Digits digits = tied()) {
      digits.trainer(sgd(Gradwire.builder().optCheckpoint(folder.resolve("job/tied"), 0))).close();
      assertClose(alone.get("tied"), digits.weights(), 1e-5);
    }
    try (Digits digits = Digits.mlp()) {
      digits.trainer(sgd(Gradwire.builder().optCheckpoint(folder.resolve("job/over"), 0))).close();
      assertClose(alone.get("over"), digits.weights(), 1e-5);
    }
  }

  private static float[] parse(String output, String name) {
    assertContains(output, name + " [");
    int start = output.indexOf(name + " [") + name.length() + 2;
    String[] words = output.substring(start, output.indexOf(']', start)).split(", ");
    float[] values = new float[words.length];
    for (int i = 0; i < words.length; i++) {
      values[i] = Float.parseFloat(words[i]);
    }
    return values;
  }

  private static TrainingConfig sgd(Gradwire.Builder builder) {
    return Side.STOCK.config(optimizer()).addTrainingListeners(builder.build());
  }

  private static Optimizer optimizer() {
    return Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.05f)).optMomentum(0.5f).build();
  }

  /** Two of its parameters are one array. */
  private static Digits tied() throws ReflectiveOperationException {
    Digits digits = new Digits(Networks.mlp(10, 10, 10));
    digits.model.newTrainer(Side.STOCK.config(optimizer())).initialize(Digits.INPUT);
    // DJL lets a parameter's array be set only before it has a shape.
    Field array = Parameter.class.getDeclaredField("array");
    array.setAccessible(true);
    array.set(digits.parameter(4), digits.parameter(2).getArray());
    return digits;
  }

  /** What runs both alone and on each worker. */
  static final class Programs {
    private final Path folder;
    private final Cluster cluster = Cluster.fromEnvironment();
    private final Map<String, float[]> results = new TreeMap<>();

    Programs(Path folder) {
      this.folder = folder;
    }

    public static void main(String[] args) throws Exception {
      Programs programs = new Programs(Path.of(args[0]));
      programs
          .run()
          .forEach((name, each) -> System.out.println(name + " " + Arrays.toString(each)));
      programs.writeOwnWeights();
    }

    Map<String, float[]> run() throws Exception {
      measure("clipped norm", builder().optClipGlobalNorm(1));
      measure("checked norm", builder().optCheckFinite(true));
      try (Digits digits = OddModule.load()) {
        digits.train(sgd(builder()), 5);
        results.put("buffers", OddModule.buffers(digits));
      }
      try (Digits digits = tied()) {
        results.put("tied", digits.train(sgd(saving("tied", "topk:0.01")), 10));
      }
      write("scaled", builder(), weight -> weight.muli(0.9f));
      write("clamped int8", saving("int8", "int8"), weight -> weight.set(clamped(weight)));
      write("row set", builder(), weight -> weight.set(new NDIndex(0), 0));
      stepAfterEverySecondBatch();
      comeBackToAnOptimizer("moments", "exact");
      comeBackToAnOptimizer("moments of changes", "send=change");
      followRecipe();
      return results;
    }

    /** Alone a step has four batches, and in a job two from each worker. */
    private void followRecipe() throws Exception {
      Recipe recipe =
          Recipe.builder(optimizer())
              .addGroup(Group.ofKinds(ParameterKind.BIAS).withRateScale(2))
              .addGroup(Group.ofNames("02*weight").withOptimizer(Lamb.builder().build()))
              .optLayerDecay(0.5f)
              .optEma(0.8f)
              .build();
      Gradwire gradwire = builder().build();
      try (Digits digits = Digits.mlp();
          Trainer trainer =
              digits.trainer(Side.STOCK.config(recipe).addTrainingListeners(gradwire))) {
        gradwire.fit(
            trainer,
            2,
            digits.dataset(10 * Digits.BATCH).setSampling(Digits.BATCH, false).build(),
            null,
            FitOptions.defaults().withAccumulation(4 / cluster.getWorldSize()));
        assertEquals(6, gradwire.getStep());
        gradwire.withEma(() -> results.put("recipe's average", digits.weights()));
        results.put("recipe's weights", digits.weights());
      }
    }

    private void measure(String name, Gradwire.Builder builder) {
      SequentialBlock block =
          new SequentialBlock()
              .addSingleton(images -> images.flatten(1, -1).add(120))
              .add(BatchNorm.builder().build())
              .add(Networks.mlp(12, 10));
      try (Digits digits = new Digits(block)) {
        Trainer trainer = digits.trainer(Side.STOCK.config(optimizer()));
        try (BlockOptimizer optimizer = builder.build().newOptimizer(block, optimizer())) {
          float[] norms = new float[5];
          for (int step = 0; step < norms.length; step++) {
            digits.backward(trainer);
            optimizer.step();
            norms[step] = (float) optimizer.getGradientNorm().orElse(-1);
          }
          results.put(name, norms);
        }
      }
    }

    private void write(String name, Gradwire.Builder builder, Consumer<NDArray> change) {
      try (Digits digits = Digits.mlp()) {
        try (Trainer trainer = digits.trainer(sgd(builder))) {
          for (int step = 0; step < 5; step++) {
            digits.train(trainer, 1);
            change.accept(digits.parameter(0).getArray());
          }
        }
        results.put(name, digits.weights());
      }
    }

    private void stepAfterEverySecondBatch() {
      try (Digits digits = Digits.mlp()) {
        try (Trainer trainer = digits.trainer(sgd(saving("over", "topk:0.01")))) {
          for (int batch = 1; batch <= 7; batch++) {
            digits.backward(trainer);
            if (batch % 2 == 0) {
              trainer.step();
            }
          }
        }
        results.put("over", digits.weights());
      }
    }

    private void comeBackToAnOptimizer(String name, String compression) {
      Optimizer adam = Optimizers.adam();
      try (Digits digits = Digits.mlp()) {
        for (Optimizer each : List.of(adam, optimizer(), adam)) {
          DefaultTrainingConfig config = Side.STOCK.config(each);
          if (cluster.getWorldSize() > 1) {
            config.addTrainingListeners(
                builder().optCompression(Compression.parse(compression)).build());
          }
          digits.train(config, 10);
        }
        results.put(name, digits.weights());
      }
    }

    private void writeOwnWeights() {
      try {
        write("own", builder(), weight -> weight.addi(1 + cluster.getRank()));
      } catch (GradwireException e) {
        System.out.println("refused: " + e.getMessage());
      }
    }

    private static float[] clamped(NDArray weight) {
      float[] values = weight.toFloatArray();
      for (int i = 0; i < values.length; i++) {
        values[i] = Math.max(-0.05f, Math.min(0.05f, values[i]));
      }
      return values;
    }

    private Gradwire.Builder builder() {
      return Gradwire.builder().optCluster(cluster);
    }

    private Gradwire.Builder saving(String name, String compression) {
      return builder()
          .optCheckpoint(folder.resolve(name), 0)
          .optCompression(Compression.parse(compression));
    }
  }
}
