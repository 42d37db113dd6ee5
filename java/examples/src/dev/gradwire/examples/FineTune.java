package dev.gradwire.examples;

import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import dev.gradwire.Checkpoints;
import dev.gradwire.Cluster;
import dev.gradwire.FitOptions;
import dev.gradwire.Gradwire;
import dev.gradwire.GradwireException;
import dev.gradwire.Group;
import dev.gradwire.ParameterKind;
import dev.gradwire.Recipe;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.Callable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** Fine-tunes a pretrained model with the whole of a {@link Recipe}, alone or under a launcher. */
@Command(
    name = "finetune",
    description =
        "Fine-tunes a model from Hugging Face to tell positive words from negative ones. Kill it at"
            + " any time, and it goes on from its last checkpoint.",
    footer = "%nExample:%n  tools/bazel run //java/examples:finetune -- --moment-bits 8")
public final class FineTune implements Callable<Integer> {
  private static final int BATCH = 32;
  private static final int ACCUMULATION = 2;

  @Option(
      names = "--model",
      paramLabel = "NAME",
      description = "A model's name or folder. Default: ${DEFAULT-VALUE}.")
  private String name = "sentence-transformers/all-MiniLM-L6-v2";

  @Option(
      names = "--folder",
      paramLabel = "DIR",
      description = "For the traced model, the checkpoints and the result. Default: finetune.")
  private Path folder = Path.of("finetune");

  @Option(names = "--epochs", paramLabel = "N", description = "Default: 2.")
  private int epochs = 2;

  @Option(names = "--seed", paramLabel = "N", description = "Of the data's order. Default: 1.")
  private int seed = 1;

  @Option(names = "--moment-bits", paramLabel = "BITS", description = "32, 16 or 8. Default: 32.")
  private int momentBits = 32;

  @Option(names = "--groups", description = "Prints what each parameter gets.")
  private boolean printsGroups;

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Shows this help.")
  private boolean help;

  private FineTune() {}

  public static void main(String[] args) {
    System.exit(new CommandLine(new FineTune()).execute(args));
  }

  @Override
  public Integer call() throws InterruptedException, MalformedModelException, TranslateException {
    try {
      Gradwire gradwire =
          Gradwire.builder()
              .optCluster(Cluster.fromEnvironment())
              .optCheckpoint(checkpoints(), 40)
              .optClipGlobalNorm(1)
              .optFastOperators(true)
              .optSeed(seed)
              .build();
      PreparedTask task = new PreparedTask(name, modelFolder());
      train(gradwire, task);
      if (gradwire.getCluster().getRank() == 0) {
        Path export = task.folder.resolve("export");
        Checkpoints.in(checkpoints())
            .withBest()
            .withEma()
            .export(export.resolve("model.safetensors"));
        System.out.println("The best model is in " + export + ", for from_pretrained.");
      }
      return 0;
    } catch (IOException | GradwireException | IllegalArgumentException e) {
      System.err.println("finetune: " + e.getMessage());
      return 1;
    }
  }

  private Recipe recipe(int steps) {
    // It warms up for a tenth of the steps, and then falls to nothing.
    Tracker rate =
        step -> 4e-4f * Math.max(0, Math.min(10f * step / steps, (steps - step) / (0.9f * steps)));
    return Recipe.builder(Optimizer.adamW().optLearningRateTracker(rate).build())
        .addGroup(Group.ofKinds(ParameterKind.BIAS, ParameterKind.NORM).withWeightDecay(0))
        .addGroup(Group.ofNames("*classifier.*").withRateScale(1))
        .addGroup(Group.ofNames("*").withRateScale(0.5f))
        .optLayerDecay(0.9f)
        .optEma(0.95f)
        .optMomentBits(momentBits)
        .optLikePyTorch(true)
        .build();
  }

  private void train(Gradwire gradwire, PreparedTask task)
      throws IOException, MalformedModelException, TranslateException {
    try (Model model = Model.newInstance("model", gradwire.getCluster().getDevice())) {
      model.load(task.folder.resolve("model.pt"), null, Map.of("trainParam", "true"));
      ArrayDataset words = task.dataset(model.getNDManager(), "train", BATCH);
      double perStep = BATCH * ACCUMULATION * gradwire.getCluster().getWorldSize();
      int steps = epochs * (int) Math.ceil(words.size() / perStep);
      DefaultTrainingConfig config =
          new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
              .optOptimizer(recipe(steps))
              .addEvaluator(new Accuracy())
              .addTrainingListeners(gradwire, new EvaluatorTrainingListener())
              .addTrainingListeners(gradwire.onRankZero(new Progress(gradwire, steps)));
      try (Trainer trainer = model.newTrainer(config)) {
        trainer.initialize(new Shape(BATCH, 1), new Shape(BATCH, 1));
        if (printsGroups) {
          System.out.print(gradwire.describeGroups());
        }
        FitOptions options =
            FitOptions.defaults()
                .withAccumulation(ACCUMULATION)
                .withEmaValidation()
                .withHighestKept("Accuracy");
        gradwire.fit(
            trainer, epochs, words, task.dataset(model.getNDManager(), "test", 4 * BATCH), options);
      }
    }
  }

  private Path modelFolder() {
    return folder.resolve(name.replaceAll("[^\\w-]", "_")).toAbsolutePath();
  }

  private Path checkpoints() {
    return modelFolder().resolve("seed-" + seed + "-bits-" + momentBits);
  }

  private static final class Progress extends TrainingListenerAdapter {
    private final Gradwire gradwire;
    private final int steps;
    private long shown;

    Progress(Gradwire gradwire, int steps) {
      this.gradwire = gradwire;
      this.steps = steps;
    }

    @Override
    public void onTrainingBatch(Trainer trainer, BatchData batch) {
      long step = gradwire.getStep();
      if (step % 10 == 0 && step > shown) {
        shown = step;
        float loss = trainer.getLoss().getAccumulator(EvaluatorTrainingListener.TRAIN_EPOCH);
        System.out.printf(Locale.ROOT, "step %d of %d: loss %.3f%n", step, steps, loss);
      }
    }

    @Override
    public void onEpoch(Trainer trainer) {
      float accuracy = trainer.getTrainingResult().getValidateEvaluation("Accuracy");
      System.out.printf(Locale.ROOT, "accuracy of the averaged weights: %.2f%%%n", 100 * accuracy);
    }
  }
}
