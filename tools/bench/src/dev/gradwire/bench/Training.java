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
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;

/** A trainer on the digits, enlarged to the workload's input. All start from the same weights. */
final class Training implements AutoCloseable {
  private static final long BURST_NANOS = 300_000_000;
  private static final long PAUSE_NANOS = 50_000_000;

  final Trainer trainer;
  final NDArray images;
  final NDArray labels;
  final long batchSize;

  private final Model model = Model.newInstance("bench");
  private long batches;

  /** With no tensor cache, which would also serve a peer in this process. */
  Training(Workload workload, Optimizer optimizer, boolean useGradwire) throws IOException {
    this(
        workload,
        optimizer,
        useGradwire ? List.of(Gradwire.builder().optTensorCache(0).build()) : List.of());
  }

  Training(Workload workload, Optimizer optimizer, List<Gradwire> listeners) throws IOException {
    workload.addTo(model);
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss()).optOptimizer(optimizer);
    listeners.forEach(config::addTrainingListeners);
    trainer = model.newTrainer(config);
    Engine.getInstance().setRandomSeed(1);
    trainer.initialize(workload.batch);

    batchSize = workload.batch.get(0);
    NDManager manager = model.getNDManager();
    Images digits = Images.digits(Images.Part.TRAIN);
    images = workload.inputsFrom(digits.pixels(manager, digits.brightest()));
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

  /** Returns the loss of the first batch, as in validation. */
  double firstLoss() {
    try (NDScope scope = new NDScope()) {
      scope.suppressNotUsedWarning();
      NDList output = trainer.evaluate(new NDList(images.get(":{}", batchSize)));
      return trainer
          .getLoss()
          .evaluate(new NDList(labels.get(":{}", batchSize)), output)
          .getFloat();
    }
  }

  /** Returns the median of a short run, and pauses until OpenMP's threads have stopped spinning. */
  double burst(BiConsumer<Training, Samples> measure) {
    Samples times = new Samples();
    for (long start = System.nanoTime(); System.nanoTime() - start < BURST_NANOS; ) {
      measure.accept(this, times);
    }
    LockSupport.parkNanos(PAUSE_NANOS);
    return times.median();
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
