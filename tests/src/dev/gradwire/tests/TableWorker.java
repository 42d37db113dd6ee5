package dev.gradwire.tests;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.loss.Loss;
import dev.gradwire.Checkpoints;
import dev.gradwire.Cluster;
import dev.gradwire.EmbeddingTables;
import dev.gradwire.Gradwire;
import dev.gradwire.Table;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;

/**
 * Trains a table and a layer, with checkpoints in "run", and prints what the model, the last
 * checkpoint and the best one predict. Its arguments are steps at which to wait for a file "go".
 */
final class TableWorker {
  static final int STEPS = 20;
  static final int BEST_STEP = 6;
  private static final Path FOLDER = Path.of("run");
  private static final Shape INPUT = new Shape(1);

  private TableWorker() {}

  public static void main(String[] args) {
    Engine.getInstance().setRandomSeed(1);
    Cluster cluster =
        Cluster.fromEnvironment().toBuilder().optStartTimeout(Duration.ofMinutes(3)).build();
    Gradwire gradwire =
        Gradwire.builder()
            .optCluster(cluster)
            .optCheckpoint(FOLDER, 0)
            .optOwnDataPosition(true)
            .optTimeout(Duration.ofSeconds(15))
            .build();
    try (Model model = newModel()) {
      try (Trainer trainer =
          model.newTrainer(
              new DefaultTrainingConfig(Loss.l2Loss()).addTrainingListeners(gradwire))) {
        trainer.initialize(INPUT);
        System.out.println("starts at " + gradwire.getStep() + ".");
        while (gradwire.getStep() < STEPS) {
          step(trainer, gradwire.getStep(), cluster.getRank());
          long step = gradwire.getStep();
          if (Arrays.asList(args).contains(Long.toString(step))) {
            hold(step);
          }
          if (step % 2 == 0 && !gradwire.keepIfBest(Math.abs(step - BEST_STEP), true)) {
            gradwire.saveCheckpoint();
          }
        }
      }
      // The rows come from the checkpoint, since the job has closed.
      print("trained", model);
    }
    show("last", Checkpoints.in(FOLDER));
    show("best", Checkpoints.in(FOLDER).withBest());
  }

  private static Model newModel() {
    Model model = Model.newInstance("tables");
    model.setBlock(
        new SequentialBlock()
            .add(EmbeddingTables.builder().add(Table.of("item", 8)).build())
            .add(Linear.builder().setUnits(2048).build())
            .add(Linear.builder().setUnits(1024).build())
            .addSingleton(rows -> rows.mean(new int[] {1})));
    return model;
  }

  private static void step(Trainer trainer, long step, int rank) {
    try (NDManager manager = trainer.getManager().newSubManager();
        GradientCollector collector = trainer.newGradientCollector()) {
      NDArray ids = manager.create(new long[] {step % 7, 7 + (3 * step + rank) % 11});
      collector.backward(trainer.forward(new NDList(ids)).head().sub(rank + 1).square().sum());
    }
    trainer.step();
  }

  private static void hold(long step) {
    System.out.println("holding at " + step + ".");
    while (!Files.exists(Path.of("go"))) {
      LockSupport.parkNanos(10_000_000);
    }
  }

  private static void show(String name, Checkpoints checkpoints) {
    try (Model model = newModel()) {
      checkpoints.load(model, INPUT);
      print(name, model);
    }
  }

  private static void print(String name, Model model) {
    NDManager manager = model.getNDManager();
    NDList ids = new NDList(manager.create(LongStream.range(0, 18).toArray()));
    NDList outputs = model.getBlock().forward(new ParameterStore(manager, false), ids, false);
    System.out.println("result " + name + ": " + Arrays.toString(outputs.head().toFloatArray()));
  }
}
