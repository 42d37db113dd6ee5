package dev.gradwire.bench;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.loss.Loss;
import ai.djl.util.Utils;
import dev.gradwire.Gradwire;
import dev.gradwire.examples.Samples;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/** How long a checkpoint holds training up, beside one copy of as much state. */
final class CheckpointStall {
  /** With Adam's two moments, these weights are 64 MiB of state. */
  private static final Shape WEIGHTS = new Shape(1366, 4096);

  private CheckpointStall() {}

  static List<Comparison> compare() throws IOException {
    Path folder = Files.createTempDirectory("gradwire-bench");
    try (Model model = Model.newInstance("bench");
        Gradwire gradwire =
            Gradwire.builder().optCheckpoint(folder, 2).optKeepCheckpoints(1).build()) {
      model.setBlock(Linear.builder().setUnits(WEIGHTS.get(0)).optBias(false).build());
      Trainer trainer =
          model.newTrainer(new DefaultTrainingConfig(Loss.l2Loss()).addTrainingListeners(gradwire));
      NDArray input = trainer.getManager().randomNormal(new Shape(8, WEIGHTS.get(1)));
      trainer.initialize(input.getShape());
      NDArray state = trainer.getManager().randomNormal(new Shape(3).addAll(WEIGHTS));
      return List.of(
          Comparison.inTurns(
              "copy",
              times -> {
                double plain = timeStep(trainer, input);
                times.add(timeStep(trainer, input) - plain);
                // In a real run the write ends long before the next is due. This waits for it.
                gradwire.onTrainingEnd(trainer);
              },
              times -> {
                try (NDList copy = new NDList()) {
                  times.time(() -> copy.add(state.duplicate()));
                }
              }));
    } finally {
      Utils.deleteQuietly(folder);
    }
  }

  private static double timeStep(Trainer trainer, NDArray input) {
    try (NDScope scope = new NDScope();
        GradientCollector collector = trainer.newGradientCollector()) {
      scope.suppressNotUsedWarning();
      collector.backward(trainer.forward(new NDList(input)).head().square().mean());
    }
    Samples time = new Samples();
    time.time(trainer::step);
    return time.median();
  }
}
