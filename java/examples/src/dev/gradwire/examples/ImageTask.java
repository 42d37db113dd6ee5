package dev.gradwire.examples;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv2d;
import ai.djl.nn.core.Linear;
import ai.djl.nn.pooling.Pool;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import dev.gradwire.ClientTask;
import dev.gradwire.DataSplits;
import dev.gradwire.FederatedOptions;
import dev.gradwire.Gradwire;
import dev.gradwire.MaskedLoss;
import dev.gradwire.ScalableModel;
import dev.gradwire.StaticBatchNorm;
import dev.gradwire.Widths;
import java.io.IOException;
import java.util.List;

/** Classifying images, by clients that each hold two of the classes. */
final class ImageTask implements FederatedTask {
  /** What a client does about the labels that it lacks. */
  enum Masks {
    /** Nothing. */
    NONE,
    /** Its loss lowers their scores. */
    SOFT,
    /** Its loss leaves them out, and it writes only the rows of its own. */
    HARD;

    Loss lossFor(long[] held) {
      if (this == NONE) {
        return Loss.softmaxCrossEntropyLoss();
      }
      return this == SOFT ? MaskedLoss.soft(2, held) : new MaskedLoss(held);
    }
  }

  private static final int LABELS_EACH = 2;

  private final Images train;
  private final boolean large;
  private final Masks masks;
  private final NDArray pixels;
  private final NDArray labels;
  private final NDArray testPixels;
  private final NDArray testLabels;
  private final List<List<Long>> byClient;

  /** If {@code masks} is null, it takes those that suit its network best. */
  ImageTask(NDManager manager, Images train, Images test, long seed, Masks masks) {
    this.train = train;
    large = train.count() >= 10_000;
    Masks best = large ? Masks.SOFT : Masks.NONE;
    this.masks = masks == null ? best : masks;
    pixels = train.pixels(manager, train.brightest()).expandDims(1);
    labels = train.labels(manager).toType(DataType.INT64, false);
    testPixels = test.pixels(manager, train.brightest()).expandDims(1);
    testLabels = test.labels(manager).toType(DataType.INT64, false);
    byClient = DataSplits.byLabel(labels.toLongArray(), large ? 100 : 20, LABELS_EACH, seed);
  }

  @Override
  public String describe() {
    return String.format(
        "%s on %,d images, held by %d clients with %d labels each",
        large ? "A convolutional network" : "An MLP", train.count(), byClient.size(), LABELS_EACH);
  }

  @Override
  public ScalableModel model() {
    return ScalableModel.of(
        large ? this::convolutional : this::perceptron, new Shape(1, 1).addAll(train.imageShape()));
  }

  @Override
  public FederatedOptions.Builder options(int rounds) {
    return FederatedOptions.builder(byClient.size())
        .optClientsPerRound(10)
        .addRate(1, 1)
        .addRate(0.5, 1)
        .addRate(0.25, 1)
        .addRate(0.125, 1)
        .addRate(0.0625, 1)
        .optWeightBySamples(large)
        .optLearningRate(
            large ? 1 : 0.3,
            0.2,
            large
                ? new long[] {rounds * 60L / 100, rounds * 85L / 100}
                : new long[] {rounds * 3L / 4});
  }

  @Override
  public void train(ClientTask task) throws IOException, TranslateException {
    NDManager manager = task.getModel().getNDManager();
    NDIndex rows =
        new NDIndex(
            "{}",
            manager.create(
                byClient.get((int) task.getClient()).stream().mapToLong(each -> each).toArray()));
    NDArray own = labels.get(manager, rows);
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(masks.lossFor(own.toLongArray()))
            .optOptimizer(
                Optimizer.sgd()
                    .setLearningRateTracker(Tracker.fixed(task.getLearningRate()))
                    .build())
            .addTrainingListeners(Gradwire.builder().optClipGlobalNorm(1).build());
    try (Trainer trainer = task.getModel().newTrainer(config)) {
      EasyTrain.fit(
          trainer,
          1,
          new ArrayDataset.Builder()
              .setData(pixels.get(manager, rows))
              .optLabels(own)
              .setSampling(large ? 25 : 16, true)
              .build(),
          null);
    }
    // Where the server weights by samples, a wider client's change then counts for more.
    long weight = Math.round(own.size() * 16 * task.getRate());
    task.report(weight, masks == Masks.HARD ? own.toLongArray() : new long[0]);
  }

  @Override
  public String measure() {
    return "test accuracy, %";
  }

  @Override
  public double score(Model global) throws IOException, TranslateException {
    NDManager manager = global.getNDManager();
    StaticBatchNorm.calibrate(
        global,
        new ArrayDataset.Builder()
            .setData(pixels.get(manager, new NDIndex("::20")))
            .setSampling(500, false)
            .build());
    long right = 0;
    for (Batch batch :
        new ArrayDataset.Builder()
            .setData(testPixels)
            .optLabels(testLabels)
            .setSampling(500, false)
            .build()
            .getData(manager)) {
      try (batch) {
        NDArray scores =
            global
                .getBlock()
                .forward(new ParameterStore(manager, false), batch.getData(), false)
                .head();
        right += scores.argMax(1).eq(batch.getLabels().head()).countNonzero().getLong();
      }
    }
    return 100.0 * right / testLabels.size();
  }

  private Block perceptron(Widths widths) {
    SequentialBlock block = new SequentialBlock().add(Blocks.batchFlattenBlock());
    for (int width : new int[] {256, 128}) {
      block
          .add(Linear.builder().setUnits(widths.of(width)).build())
          .add(widths.scaler())
          .add(Activation.reluBlock());
    }
    return block.add(Linear.builder().setUnits(train.classes()).build());
  }

  private Block convolutional(Widths widths) {
    SequentialBlock block = new SequentialBlock().add(Pool.avgPool2dBlock(new Shape(2, 2)));
    for (int width : new int[] {16, 32}) {
      block
          .add(
              Conv2d.builder()
                  .setFilters(widths.of(width))
                  .setKernelShape(new Shape(3, 3))
                  .optPadding(new Shape(1, 1))
                  .build())
          .add(Pool.maxPool2dBlock(new Shape(2, 2)))
          .add(new StaticBatchNorm())
          .add(Activation.reluBlock());
    }
    // Before a batch norm, a scaler would do nothing.
    return block
        .add(widths.scaler())
        .add(Blocks.batchFlattenBlock())
        .add(Linear.builder().setUnits(train.classes()).build());
  }
}
