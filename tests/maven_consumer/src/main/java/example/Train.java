package example;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.ParameterList;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import dev.gradwire.Cluster;
import dev.gradwire.Gradwire;
import java.io.IOException;
import java.nio.file.Path;

/** Learns the line y = 3x + 1 from 256 points. */
public final class Train {
  public static void main(String[] args) throws IOException, TranslateException {
    // 1. Say what Gradwire should do.
    Gradwire gradwire =
        Gradwire.builder()
            .optCheckpoint(Path.of("checkpoints"), 100)
            .optCluster(Cluster.fromEnvironment())
            .build();

    // 2. Add it to an ordinary training configuration.
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.l2Loss())
            .optOptimizer(Optimizer.adam().optLearningRateTracker(Tracker.fixed(0.1f)).build())
            .addTrainingListeners(gradwire);

    try (Model model = Model.newInstance("line")) {
      model.setBlock(Linear.builder().setUnits(1).build());
      NDArray x = model.getNDManager().linspace(-1, 1, 256).reshape(256, 1);
      NDArray y = x.mul(3).add(1);
      Dataset points =
          new ArrayDataset.Builder().setData(x).optLabels(y).setSampling(16, true).build();

      try (Trainer trainer = model.newTrainer(config)) {
        // 3. Initializing also joins the other workers, and resumes from any checkpoint.
        trainer.initialize(new Shape(16, 1));
        System.out.printf("%s starts at step %d%n", gradwire.getCluster(), gradwire.getStep());

        // 4. Train for 40 epochs, with no validation set.
        gradwire.fit(trainer, 40, points, null);
      }

      ParameterList learned = model.getBlock().getParameters();
      System.out.printf(
          "after %d steps, y = %.2f x + %.2f%n",
          gradwire.getStep(),
          learned.get("weight").getArray().getFloat(),
          learned.get("bias").getArray().getFloat());
    }
  }
}
