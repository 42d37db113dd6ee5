package dev.gradwire.examples;

import ai.djl.Model;
import ai.djl.inference.Predictor;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.SequentialBlock;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.NoopTranslator;
import ai.djl.translate.TranslateException;
import dev.gradwire.Bag;
import dev.gradwire.Checkpoints;
import dev.gradwire.Cluster;
import dev.gradwire.EmbeddingTables;
import dev.gradwire.Gradwire;
import dev.gradwire.GradwireException;
import dev.gradwire.Table;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Locale;
import java.util.concurrent.Callable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/**
 * Trains {@link EmbeddingTables} on real ratings, alone or under a launcher, and then serves them.
 */
@Command(
    name = "recommender",
    description =
        "Learns to predict how people rate films, and then predicts from its checkpoint. Kill it at"
            + " any time, and it goes on from there.",
    footer = "%nExample:%n  tools/bazel run //java/examples:recommender -- --seed 2")
public final class Recommender implements Callable<Integer> {
  private static final int BATCH = 256;
  private static final int WIDTH = 17;
  private static final Shape[] INPUTS = {
    new Shape(1), new Shape(1), new Shape(1, 1), new Shape(1, 1)
  };

  @Option(
      names = "--folder",
      paramLabel = "DIR",
      description = "For the checkpoints. Default: recommender.")
  private Path folder = Path.of("recommender");

  @Option(names = "--epochs", paramLabel = "N", description = "Default: 3.")
  private int epochs = 3;

  @Option(
      names = "--seed",
      paramLabel = "N",
      description = "Of the rows and the data's order. Default: 1.")
  private int seed = 1;

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Shows this help.")
  private boolean help;

  private Recommender() {}

  public static void main(String[] args) {
    System.exit(new CommandLine(new Recommender()).execute(args));
  }

  @Override
  public Integer call() throws InterruptedException, TranslateException {
    try {
      Ratings ratings = new Ratings();
      Path checkpoints = folder.resolve("seed-" + seed);
      Cluster cluster = Cluster.fromEnvironment();
      train(
          Gradwire.builder()
              .optCluster(cluster)
              .optCheckpoint(checkpoints, 100)
              .optSeed(seed)
              .build(),
          ratings);
      if (cluster.getRank() == 0) {
        serve(checkpoints, ratings);
      }
      return 0;
    } catch (IOException | GradwireException | IllegalArgumentException e) {
      System.err.println("recommender: " + e.getMessage());
      return 1;
    }
  }

  private Block newBlock() {
    EmbeddingTables tables =
        EmbeddingTables.builder()
            .add(Table.of("user", WIDTH).withSeed(seed).withScale(0.02))
            .add(Table.of("film", WIDTH).withSeed(seed).withScale(0.02))
            .add(Table.of("genre", WIDTH).withSeed(seed).withScale(0.02), Bag.mean().withWeights())
            .build();
    return new SequentialBlock().add(tables).add(Recommender::predict);
  }

  /** A row is a bias and then a vector. A film is its own row plus the mean of its genres'. */
  private static NDList predict(NDList rows) {
    NDArray user = rows.get(0);
    NDArray film = rows.get(1).add(rows.get(2));
    NDArray taste = user.get(":, 1:").mul(film.get(":, 1:")).sum(new int[] {1});
    return new NDList(taste.add(user.get(":, 0")).add(film.get(":, 0")).add(3.5f));
  }

  private void train(Gradwire gradwire, Ratings ratings) throws IOException, TranslateException {
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.l2Loss("error", 1))
            .optOptimizer(
                Optimizer.adagrad()
                    .optLearningRateTracker(Tracker.fixed(0.1f))
                    .optEpsilon(1e-4f)
                    .build())
            .addTrainingListeners(gradwire, new EvaluatorTrainingListener())
            .addTrainingListeners(gradwire.onRankZero(new Progress()));
    try (Model model = Model.newInstance("recommender")) {
      model.setBlock(newBlock());
      try (Trainer trainer = model.newTrainer(config)) {
        trainer.initialize(INPUTS);
        gradwire.fit(
            trainer,
            epochs,
            ratings.dataset(model.getNDManager(), true, BATCH),
            ratings.dataset(model.getNDManager(), false, 8 * BATCH));
      }
    }
  }

  /** It needs no job, however many processes have trained. */
  private void serve(Path checkpoints, Ratings ratings) throws TranslateException {
    try (Model model = Model.newInstance("recommender")) {
      model.setBlock(newBlock());
      Checkpoints.in(checkpoints).load(model, INPUTS);
      NDList test = ratings.arrays(model.getNDManager(), false);
      try (Predictor<NDList, NDList> predictor = model.newPredictor(new NoopTranslator())) {
        NDArray errors = predictor.predict(test.subNDList(0, 4)).head().sub(test.get(4));
        System.out.printf(
            Locale.ROOT,
            "error of the served model: %.4f stars%n",
            Math.sqrt(errors.square().mean().getFloat()));
      }
    }
  }

  private static final class Progress extends TrainingListenerAdapter {
    @Override
    public void onEpoch(Trainer trainer) {
      double error = Math.sqrt(trainer.getTrainingResult().getValidateLoss());
      System.out.printf(Locale.ROOT, "error after an epoch: %.4f stars%n", error);
    }
  }
}
