package dev.gradwire.examples;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.LambdaBlock;
import ai.djl.nn.ParallelBlock;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.initializer.NormalInitializer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import ai.djl.util.PairList;
import dev.gradwire.ClientTask;
import dev.gradwire.FederatedOptions;
import dev.gradwire.Gradwire;
import dev.gradwire.ScalableModel;
import dev.gradwire.Widths;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;

/** Predicting the next word with a transformer, by clients that each hold a stretch of the text. */
final class TextTask implements FederatedTask {
  private static final int LENGTH = 16;
  private static final int HEADS = 4;
  private static final int CLIENTS = 20;
  private static final int BATCH = 16;
  private static final int MOST_PASSAGES = 1000;

  private final Corpus corpus;

  TextTask(Path folder) throws IOException {
    corpus = new Corpus(folder, LENGTH);
  }

  @Override
  public String describe() {
    return String.format(
        Locale.ROOT,
        "A transformer on %,d words, held by %d clients. A unigram model's perplexity is %.1f",
        corpus.training.size() * (LENGTH + 1),
        CLIENTS,
        corpus.unigramPerplexity());
  }

  @Override
  public ScalableModel model() {
    return ScalableModel.of(this::transformer, new Shape(1, LENGTH)).withInputType(DataType.INT64);
  }

  @Override
  public FederatedOptions.Builder options(int rounds) {
    return FederatedOptions.builder(CLIENTS)
        .optClientsPerRound(5)
        .addRate(1, 1)
        .addRate(0.5, 1)
        .addRate(0.25, 1)
        .optLearningRate(0.005, 0.2, rounds * 3L / 4);
  }

  @Override
  public void train(ClientTask task) throws IOException, TranslateException {
    int size = corpus.training.size();
    int client = (int) task.getClient();
    NDArray own =
        passages(
            task.getModel(),
            corpus.training.subList(client * size / CLIENTS, (client + 1) * size / CLIENTS));
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
            .optOptimizer(
                Optimizer.adam()
                    .optLearningRateTracker(Tracker.fixed(task.getLearningRate()))
                    .build())
            .addTrainingListeners(Gradwire.listener());
    try (Trainer trainer = task.getModel().newTrainer(config)) {
      EasyTrain.fit(
          trainer,
          1,
          new ArrayDataset.Builder()
              .setData(own.get(":, :-1"))
              .optLabels(own.get(":, 1:").expandDims(2))
              .setSampling(BATCH, true)
              .build(),
          null);
    }
    task.report(own.size(0));
  }

  @Override
  public String measure() {
    return "held-out perplexity";
  }

  @Override
  public double score(Model global) {
    NDArray words = passages(global, corpus.heldOut);
    NDList scores =
        global
            .getBlock()
            .forward(
                new ParameterStore(global.getNDManager(), false),
                new NDList(words.get(":, :-1")),
                false);
    return Math.exp(
        Loss.softmaxCrossEntropyLoss()
            .evaluate(new NDList(words.get(":, 1:").expandDims(2)), scores)
            .getFloat());
  }

  /** Takes them at even steps, if there are too many. */
  private static NDArray passages(Model model, List<long[]> all) {
    int count = Math.min(all.size(), MOST_PASSAGES);
    return model
        .getNDManager()
        .create(
            IntStream.range(0, count)
                .mapToObj(i -> all.get((int) ((long) i * all.size() / count)))
                .toArray(long[][]::new));
  }

  private Block transformer(Widths widths) {
    int width = widths.of(64, HEADS);
    SequentialBlock block =
        new SequentialBlock()
            .add(
                new IdEmbedding.Builder()
                    .setDictionarySize(corpus.vocabulary)
                    .setEmbeddingSize(width)
                    .build())
            .add(new Positions());
    for (int layer = 0; layer < 2; layer++) {
      block.add(
          residual(
              new LambdaBlock(TextTask::withCausalMask),
              ScaledDotProductAttentionBlock.builder()
                  .setEmbeddingSize(width)
                  .setHeadCount(HEADS)
                  .build()));
      block.add(
          residual(
              Linear.builder().setUnits(widths.of(128)).build(),
              Activation.reluBlock(),
              Linear.builder().setUnits(width).build()));
    }
    return block
        .add(LayerNorm.builder().axis(2).build())
        .add(widths.scaler())
        .add(Linear.builder().setUnits(corpus.vocabulary).build());
  }

  private static Block residual(Block... layers) {
    Block branch = new SequentialBlock().add(LayerNorm.builder().axis(2).build()).addAll(layers);
    return new ParallelBlock(
        both -> new NDList(both.get(0).head().add(both.get(1).head())),
        List.of(Blocks.identityBlock(), branch));
  }

  private static NDList withCausalMask(NDList inputs) {
    NDArray x = inputs.head();
    NDArray places = x.getManager().arange(LENGTH);
    return new NDList(x, places.reshape(-1, 1).gte(places).broadcast(x.size(0), LENGTH, LENGTH));
  }

  /** Adds a learnt vector for each position. */
  private static final class Positions extends AbstractBlock {
    private final Parameter table =
        addParameter(
            Parameter.builder()
                .setName("table")
                .setType(Parameter.Type.WEIGHT)
                .optInitializer(new NormalInitializer(0.02f))
                .build());

    @Override
    protected void prepare(Shape[] inputShapes) {
      table.setShape(inputShapes[0].slice(1));
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
      return new NDList(
          inputs.head().add(store.getValue(table, inputs.head().getDevice(), training)));
    }

    @Override
    public Shape[] getOutputShapes(Shape[] inputShapes) {
      return inputShapes;
    }
  }
}
