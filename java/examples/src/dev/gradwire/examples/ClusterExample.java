package dev.gradwire.examples;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.loss.Loss;
import ai.djl.translate.TranslateException;
import dev.gradwire.Cluster;
import dev.gradwire.Compression;
import dev.gradwire.Gradwire;
import dev.gradwire.GradwireException;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** A training program for any number of workers, under any launcher. */
@Command(
    name = "cluster",
    description =
        "Trains an MLP on several processes. Under a launcher this is one of them; with none, it"
            + " starts them with gradwire launch.",
    footer = "%nExample:%n  tools/bazel run //java/examples:cluster -- -n 4 --compression sign")
public final class ClusterExample implements Callable<Integer> {
  @Option(names = "-n", paramLabel = "WORKERS", description = "With no launcher. Default: 2.")
  private int workers = 2;

  @Option(
      names = "--data",
      paramLabel = "DIR",
      description = "A folder of MNIST or Fashion-MNIST IDX files. Default: the UCI digits.")
  private Path data;

  @Option(names = "--epochs", paramLabel = "N", description = "Default: 15.")
  private int epochs = 15;

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description = "Default: topk:0.01,values=bf16.")
  private String compression = "topk:0.01,values=bf16";

  @Option(names = "--checkpoint", paramLabel = "DIR", description = "Saves and resumes there.")
  private Path checkpoint;

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Shows this help.")
  private boolean help;

  @Spec private CommandSpec spec;

  private ClusterExample() {}

  public static void main(String[] args) {
    System.exit(new CommandLine(new ClusterExample()).execute(args));
  }

  @Override
  public Integer call() throws InterruptedException, TranslateException {
    try {
      Cluster cluster = Cluster.fromEnvironment();
      if (cluster.getWorldSize() == 1 && workers != 1 && System.getenv("RANK") == null) {
        return launch();
      }
      train(cluster);
      return 0;
    } catch (IOException | GradwireException | IllegalArgumentException e) {
      System.err.println("cluster: " + e.getMessage());
      return 1;
    }
  }

  private void train(Cluster cluster) throws IOException, TranslateException {
    Gradwire.Builder builder =
        Gradwire.builder().optCluster(cluster).optCompression(Compression.parse(compression));
    Gradwire gradwire =
        (checkpoint == null ? builder : builder.optCheckpoint(checkpoint, 100)).build();
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
            .addEvaluator(new Accuracy())
            .addTrainingListeners(gradwire, new EvaluatorTrainingListener())
            .addTrainingListeners(gradwire.onRankZero(new Progress(gradwire)));
    Images train = load(Images.Part.TRAIN);
    Images test = load(Images.Part.TEST);
    try (Model model = Model.newInstance("mlp", cluster.getDevice())) {
      model.setBlock(Networks.mlp(1024, 512, train.classes()));
      try (Trainer trainer = model.newTrainer(config)) {
        trainer.initialize(new Shape(1).addAll(train.imageShape()));
        NDManager manager = trainer.getManager();
        gradwire.fit(
            trainer, epochs, dataset(manager, train, train), dataset(manager, test, train));
      }
    }
    System.out.println("Done, with " + gradwire.getBytes() + ".");
  }

  private int launch() throws IOException, InterruptedException {
    List<String> words =
        new ArrayList<>(
            List.of(
                System.getProperty("gradwire.runfiles") + "/cc/cli/gradwire",
                "launch",
                "-n",
                Integer.toString(workers),
                "--",
                System.getProperty("java.home") + "/bin/java",
                "-Dorg.slf4j.simpleLogger.log.ai.djl=warn",
                "-cp",
                System.getProperty("java.class.path"),
                getClass().getName()));
    words.addAll(spec.commandLine().getParseResult().originalArgs());
    Process launcher = new ProcessBuilder(words).inheritIO().start();
    Runtime.getRuntime()
        .addShutdownHook(
            new Thread(
                () -> {
                  launcher.destroy();
                  launcher.onExit().join();
                }));
    return launcher.waitFor();
  }

  private Images load(Images.Part part) throws IOException {
    return data == null ? Images.digits(part) : Images.read(data, part);
  }

  private static Dataset dataset(NDManager manager, Images images, Images training) {
    return new ArrayDataset.Builder()
        .setData(images.pixels(manager, training.brightest()))
        .optLabels(images.labels(manager))
        .setSampling(training.count() < 10_000 ? 16 : 128, images == training)
        .build();
  }

  private static final class Progress extends TrainingListenerAdapter {
    private final Gradwire gradwire;

    Progress(Gradwire gradwire) {
      this.gradwire = gradwire;
    }

    @Override
    public void onEpoch(Trainer trainer) {
      System.out.printf(
          "step %5d: test accuracy %.1f%%%n",
          gradwire.getStep(), 100 * trainer.getTrainingResult().getValidateEvaluation("Accuracy"));
    }
  }
}
