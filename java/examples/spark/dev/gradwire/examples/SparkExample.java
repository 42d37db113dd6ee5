package dev.gradwire.examples;

import ai.djl.Device;
import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.loss.Loss;
import ai.djl.translate.TranslateException;
import dev.gradwire.Cluster;
import dev.gradwire.Gradwire;
import dev.gradwire.spark.SparkTraining;
import dev.gradwire.spark.TrainedWeights;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.Callable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** Trains on the UCI digits with two Spark executors, and tests the result on the driver. */
@Command(
    name = "spark",
    description = "Trains an MLP on the UCI digits, with two Spark executors on this machine.",
    footer = "%nExample:%n  tools/bazel run //java/examples:spark")
public final class SparkExample implements Callable<Integer> {
  private static final int WORKERS = 2;
  private static final int EPOCHS = 15;

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Shows this help.")
  private boolean help;

  private SparkExample() {}

  public static void main(String[] args) {
    System.exit(new CommandLine(new SparkExample()).execute(args));
  }

  @Override
  public Integer call() throws IOException, MalformedModelException {
    System.out.printf("Starting %d executors, and training an MLP on the UCI digits.%n", WORKERS);
    try (LocalSpark spark = new LocalSpark(WORKERS)) {
      TrainedWeights weights =
          SparkTraining.train(
              spark.context.parallelize(rows(Images.Part.TRAIN), WORKERS), SparkExample::train);
      System.out.printf("Test accuracy on the driver: %.1f%%%n", 100 * accuracy(weights));
    }
    return 0;
  }

  /** Runs on each executor. */
  static Model train(Iterator<float[]> partition, Cluster cluster)
      throws IOException, TranslateException {
    List<float[]> rows = new ArrayList<>();
    partition.forEachRemaining(rows::add);
    Model model = newModel(cluster.getDevice());
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
            .addTrainingListeners(Gradwire.builder().optCluster(cluster).build());
    try (Trainer trainer = model.newTrainer(config)) {
      NDArray table = trainer.getManager().create(rows.toArray(new float[0][]));
      ArrayDataset data =
          new ArrayDataset.Builder()
              .setData(table.get(":, 1:"))
              .optLabels(table.get(":, 0"))
              .setSampling(16, true)
              .build();
      trainer.initialize(new Shape(1, table.size(1) - 1));
      EasyTrain.fit(trainer, EPOCHS, data, null);
    }
    return model;
  }

  /** Returns a row for each image: its label, and then its pixels. */
  static List<float[]> rows(Images.Part part) throws IOException {
    Images images = Images.digits(part);
    try (NDManager manager = NDManager.newBaseManager()) {
      NDArray table =
          images
              .labels(manager)
              .reshape(-1, 1)
              .concat(images.pixels(manager, images.brightest()).reshape(images.count(), -1), 1);
      List<float[]> rows = new ArrayList<>();
      for (int i = 0; i < images.count(); i++) {
        rows.add(table.get(i).toFloatArray());
      }
      return rows;
    }
  }

  static double accuracy(TrainedWeights weights) throws IOException, MalformedModelException {
    try (Model model = newModel(Device.cpu())) {
      weights.loadInto(model);
      NDArray table = model.getNDManager().create(rows(Images.Part.TEST).toArray(new float[0][]));
      NDArray scores =
          model
              .getBlock()
              .forward(
                  new ParameterStore(model.getNDManager(), false),
                  new NDList(table.get(":, 1:")),
                  false)
              .head();
      return (double) scores.argMax(1).eq(table.get(":, 0")).countNonzero().getLong()
          / table.size(0);
    }
  }

  private static Model newModel(Device device) {
    Model model = Model.newInstance("digits", device);
    model.setBlock(Networks.mlp(256, 128, 10));
    return model;
  }
}
