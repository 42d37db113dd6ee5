package example;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.Gradwire;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** Fits y = 3x with an optimizer that stock DJL cannot run, so only Gradwire can have done it. */
public final class Main {
  private Main() {}

  public static void main(String[] args) throws IOException {
    train(Gradwire.listener());
    if (Files.readString(Path.of("/proc/self/maps")).contains(args[0])) {
      throw new AssertionError("a library was loaded from the build's environment, " + args[0]);
    }
  }

  static void train(Gradwire gradwire) {
    try (Model model = Model.newInstance("line")) {
      model.setBlock(Linear.builder().setUnits(1).optBias(false).build());
      DefaultTrainingConfig config =
          new DefaultTrainingConfig(Loss.l2Loss())
              .optOptimizer(Optimizer.adagrad().optLearningRateTracker(Tracker.fixed(1)).build());
      config.addTrainingListeners(gradwire);

      Trainer trainer = model.newTrainer(config);
      NDArray x = trainer.getManager().linspace(-1, 1, 16).reshape(16, 1);
      trainer.initialize(x.getShape());
      for (int step = 0; step < 500; step++) {
        try (GradientCollector collector = trainer.newGradientCollector()) {
          collector.backward(
              trainer.getLoss().evaluate(new NDList(x.mul(3)), trainer.forward(new NDList(x))));
        }
        trainer.step();
      }
      trainer.close();
      float slope = model.getBlock().getParameters().valueAt(0).getArray().getFloat();
      if (!(Math.abs(slope - 3) < 0.01)) {
        throw new AssertionError("the slope is " + slope);
      }
      System.out.println("Java " + Runtime.version().feature() + " learned the slope " + slope);
    }
  }
}
