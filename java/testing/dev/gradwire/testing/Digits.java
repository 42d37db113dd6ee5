package dev.gradwire.testing;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.Dropout;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.Batchifier;
import ai.djl.util.RandomUtils;
import dev.gradwire.examples.Images;
import dev.gradwire.examples.Networks;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.FloatBuffer;
import java.util.List;

/** A model that learns the UCI digits, in batches that depend only on how many came before. */
public final class Digits implements AutoCloseable {
  public static final int BATCH = 16;
  public static final Shape INPUT = new Shape(BATCH, 1, 8, 8);

  public final Model model;

  private final NDManager data = NDManager.newBaseManager();
  private final NDArray images;
  private final NDArray labels;
  private int batches;

  /** Seeds the engine, so that like blocks get like weights. */
  public Digits(Block block) {
    this(Model.newInstance("digits"));
    model.setBlock(block);
  }

  public Digits(Model model) {
    this.model = model;
    try {
      Images digits = Images.digits(Images.Part.TEST);
      images = digits.pixels(data, digits.brightest()).expandDims(1);
      labels = digits.labels(data);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    Engine.getInstance().setRandomSeed(1);
  }

  /** Returns a small perceptron. */
  public static Digits mlp() {
    return new Digits(Networks.mlp(12, 10));
  }

  /** Returns a perceptron with dropout and batch norm. */
  public static Digits normalized() {
    return new Digits(
        Networks.mlp(12)
            .add(BatchNorm.builder().build())
            .add(Dropout.builder().optRate(0.2f).build())
            .add(Networks.mlp(10)));
  }

  /** Returns a configuration with Adam on a schedule, and these listeners. */
  public static DefaultTrainingConfig config(TrainingListener... listeners) {
    Tracker schedule =
        Tracker.multiFactor()
            .setBaseValue(0.01f)
            .setSteps(new int[] {7, 30})
            .optFactor(0.5f)
            .build();
    return Side.STOCK
        .config(Optimizer.adam().optLearningRateTracker(schedule).build())
        .addTrainingListeners(listeners);
  }

  /** Returns the first images as a shuffled data set, for the caller to finish building. */
  public ArrayDataset.Builder dataset(int size) {
    return new ArrayDataset.Builder()
        .setData(images.get(":{}", size))
        .optLabels(labels.get(":{}", size))
        .setSampling(BATCH, true);
  }

  /** A transform that draws from DJL's shared generator. DJL's own flip discards its result. */
  public static NDArray randomFlip(NDArray images) {
    return RandomUtils.nextFloat() > 0.5 ? images.flip(images.getShape().dimension() - 1) : images;
  }

  /** Runs a batch of NaNs forward and backward, which spoils gradients and statistics. */
  public void backwardOnNan(Trainer trainer) {
    try (NDManager manager = data.newSubManager();
        GradientCollector collector = trainer.newGradientCollector()) {
      collector.backward(
          trainer.forward(new NDList(manager.full(INPUT, Float.NaN))).head().square().sum());
    }
  }

  /** Returns an initialized trainer. */
  public Trainer trainer(TrainingConfig config) {
    Trainer trainer = model.newTrainer(config);
    trainer.initialize(INPUT);
    return trainer;
  }

  public Batch nextBatch() {
    int first = batches++ % (int) (labels.size() / BATCH) * BATCH;
    NDManager manager = data.newSubManager();
    NDIndex rows = new NDIndex("{}:{}", first, first + BATCH);
    return new Batch(
        manager,
        new NDList(images.get(manager, rows)),
        new NDList(labels.get(manager, rows)),
        BATCH,
        Batchifier.STACK,
        Batchifier.STACK,
        0,
        0);
  }

  /** Runs the next batch forward and backward. */
  public void backward(Trainer trainer) {
    try (Batch batch = nextBatch()) {
      EasyTrain.trainBatch(trainer, batch);
    }
  }

  /** Does the same through a store that is not the trainer's. */
  public void backward(ParameterStore store) {
    try (Batch batch = nextBatch();
        GradientCollector collector = Engine.getInstance().newGradientCollector()) {
      NDList output = model.getBlock().forward(store, batch.getData(), true);
      collector.backward(Loss.softmaxCrossEntropyLoss().evaluate(batch.getLabels(), output));
    }
  }

  /** Trains on the next batches, and returns the weights. */
  public float[] train(Trainer trainer, int steps) {
    for (int i = 0; i < steps; i++) {
      backward(trainer);
      trainer.step();
    }
    return weights();
  }

  /** Does the same with a trainer of its own. */
  public float[] train(TrainingConfig config, int steps) {
    try (Trainer trainer = trainer(config)) {
      return train(trainer, steps);
    }
  }

  public Parameter parameter(int index) {
    return model.getBlock().getParameters().valueAt(index);
  }

  /** Returns every parameter's elements, end to end. */
  public float[] weights() {
    List<Parameter> parameters = model.getBlock().getParameters().values();
    FloatBuffer all =
        FloatBuffer.allocate(
            (int) parameters.stream().mapToLong(each -> each.getArray().size()).sum());
    parameters.forEach(each -> all.put(each.getArray().toFloatArray()));
    return all.array();
  }

  @Override
  public void close() {
    model.close();
    data.close();
  }
}
