package dev.gradwire.bench;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.nn.Parameter;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.Gradwire;
import dev.gradwire.examples.Images;
import dev.gradwire.examples.Samples;
import java.io.IOException;
import java.util.List;
import java.util.stream.Collectors;

/** A trainer on the digits, enlarged to the workload's input. All start from the same weights. */
final class Training implements AutoCloseable {
  final Trainer trainer;
  final NDArray images;
  final NDArray labels;
  final long batchSize;

  private final Model model = Model.newInstance("bench");
  private long batches;

  Training(Workload workload, Optimizer optimizer, boolean useGradwire) throws IOException {
    this(workload, optimizer, useGradwire ? List.of(Gradwire.builder().build()) : List.of());
  }

  Training(Workload workload, Optimizer optimizer, List<Gradwire> listeners) throws IOException {
    model.setBlock(workload.newBlock());
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss()).optOptimizer(optimizer);
    listeners.forEach(config::addTrainingListeners);
    trainer = model.newTrainer(config);
    Engine.getInstance().setRandomSeed(1);
    trainer.initialize(workload.batch);

    batchSize = workload.batch.get(0);
    NDManager manager = model.getNDManager();
    Images digits = Images.digits(Images.Part.TRAIN);
    long side = workload.batch.get(2);
    long factor = (side + 7) / 8;
    images =
        digits
            .pixels(manager, digits.brightest())
            .expandDims(1)
            .repeat(new long[] {1, workload.batch.get(1), factor, factor})
            .get(":, :, :{}, :{}", side, side);
    labels = digits.labels(manager);
  }

  /** Runs the next batch forward and backward, which leaves real gradients. */
  void backward() {
    long first = batches++ % (labels.size() / batchSize) * batchSize;
    try (NDScope scope = new NDScope();
        GradientCollector collector = trainer.newGradientCollector()) {
      scope.suppressNotUsedWarning();
      NDList output = trainer.forward(new NDList(images.get("{}:{}", first, first + batchSize)));
      NDList truth = new NDList(labels.get("{}:{}", first, first + batchSize));
      collector.backward(trainer.getLoss().evaluate(truth, output));
    }
  }

  void batch() {
    backward();
    trainer.step();
  }

  /** Times a step on the next batch's gradients. */
  void timeStep(Samples times) {
    backward();
    times.time(trainer::step);
  }

  void timeBatch(Samples times) {
    times.time(this::batch);
  }

  List<NDArray> weights() {
    return model.getBlock().getParameters().values().stream()
        .filter(Parameter::requiresGradient)
        .map(Parameter::getArray)
        .collect(Collectors.toList());
  }

  @Override
  public void close() {
    trainer.close();
    model.close();
  }
}
