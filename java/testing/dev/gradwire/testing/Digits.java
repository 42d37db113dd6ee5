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
import ai.djl.training.EasyTrain;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.dataset.Batch;
import ai.djl.training.loss.Loss;
import ai.djl.translate.Batchifier;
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
