package dev.gradwire.bench;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.initializer.UniformInitializer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.Cluster;
import dev.gradwire.Compression;
import dev.gradwire.Gradwire;

/** One worker's perceptron with ReLU, which trains with Adam in a job of its own. */
final class Perceptron implements AutoCloseable {
  final Model model = Model.newInstance("perceptron");
  final Gradwire gradwire;
  final Trainer trainer;

  /** The first of the widths is that of the input. */
  Perceptron(String spec, Tracker rates, int seed, int... widths) {
    gradwire =
        Gradwire.builder()
            .optCluster(Cluster.fromEnvironment())
            .optCompression(Compression.parse(spec))
            .optFastOperators(true)
            .optOwnDataPosition(true)
            .optReleaseGradients(true)
            .optSeed(seed)
            .build();
    model.setBlock(block(widths));
    trainer =
        model.newTrainer(
            new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
                .optOptimizer(Optimizer.adam().optLearningRateTracker(rates).build())
                .addTrainingListeners(gradwire));
    Engine.getInstance().setRandomSeed(seed);
    trainer.initialize(new Shape(1, widths[0]));
  }

  /** Its layers start as PyTorch's do. */
  static Block block(int... widths) {
    SequentialBlock block = new SequentialBlock();
    for (int i = 1; i < widths.length; i++) {
      if (i > 1) {
        block.add(Activation.reluBlock());
      }
      Block layer = Linear.builder().setUnits(widths[i]).build();
      for (Parameter each : layer.getParameters().values()) {
        each.setInitializer(new UniformInitializer((float) (1 / Math.sqrt(widths[i - 1]))));
      }
      block.add(layer);
    }
    return block;
  }

  NDArray loss(NDArray inputs, NDArray labels) {
    return trainer.getLoss().evaluate(new NDList(labels), trainer.forward(new NDList(inputs)));
  }

  @Override
  public void close() {
    trainer.close();
    model.close();
    gradwire.close();
  }
}
