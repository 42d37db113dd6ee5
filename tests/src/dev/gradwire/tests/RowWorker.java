package dev.gradwire.tests;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.loss.Loss;
import ai.djl.translate.TranslateException;
import ai.djl.util.Progress;
import dev.gradwire.Cluster;
import dev.gradwire.Gradwire;
import dev.gradwire.testing.Rows;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;

/**
 * Prints the rows of each batch that it is dealt. A row's label is its number and the model always
 * says 0, so the loss is the mean number. The arguments are a folder, and then NAME=VALUE.
 */
public final class RowWorker extends TrainingListenerAdapter {
  static final int EPOCHS = 4;
  static final int ROWS = 240;
  static final int VALIDATION_ROWS = 100;
  static final int BATCH = 20;

  private final Path folder;
  private final Map<String, String> settings;
  private final Gradwire gradwire;

  private RowWorker(String[] args) {
    folder = Path.of(args[0]);
    settings =
        Arrays.stream(args)
            .skip(1)
            .map(each -> each.split("=", 2))
            .collect(Collectors.toMap(each -> each[0], each -> each[1]));
    Cluster.Builder cluster =
        Cluster.fromEnvironment().toBuilder().optStartTimeout(Duration.ofMinutes(3));
    if (settings.containsKey("staleness")) {
      cluster.optStaleness(number("staleness"));
    }
    if (settings.containsKey("localSteps")) {
      cluster.optLocalSteps(number("localSteps"));
    }
    Gradwire.Builder builder =
        Gradwire.builder().optCluster(cluster.build()).optTimeout(Duration.ofSeconds(8));
    if (settings.containsKey("every")) {
      builder.optCheckpoint(folder.resolve("run"), number("every"));
    }
    gradwire = builder.build();
  }

  public static void main(String[] args) throws IOException, TranslateException {
    new RowWorker(args).train();
  }

  private void train() throws IOException, TranslateException {
    sum("before", gradwire.getCluster().getRank());
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.l1Loss())
            .addTrainingListeners(gradwire, new EvaluatorTrainingListener(), this);
    if (settings.get("data").equals("prefetched")) {
      config.optExecutorService();
    }
    try (Model model = Model.newInstance("zero")) {
      model.setBlock(Linear.builder().setUnits(1).optBias(false).build());
      try (Trainer trainer = model.newTrainer(config)) {
        trainer.initialize(new Shape(1, 1));
        sum("after", 10);
        Dataset training = rows(trainer.getManager(), ROWS + Math.max(0, number("more")));
        if (settings.get("loop").equals("split")) {
          Dataset[] parts =
              Rows.numbered(trainer.getManager(), ROWS + 2 * BATCH, BATCH).randomSplit(6, 1);
          gradwire.fit(trainer, EPOCHS, parts[0], parts[1]);
        } else if (settings.get("loop").equals("fit")) {
          gradwire.fit(trainer, EPOCHS, training, rows(trainer.getManager(), VALIDATION_ROWS));
        } else {
          loop(trainer, gradwire.shard(training));
        }
      }
    }
  }

  private void loop(Trainer trainer, Dataset data) throws IOException, TranslateException {
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
      for (Batch batch : trainer.iterateDataset(data)) {
        try (batch) {
          EasyTrain.trainBatch(trainer, batch);
          trainer.step();
        }
      }
      if (settings.get("loop").equals("barriers")) {
        gradwire.barrier();
      }
      sum("epoch " + epoch, 1);
      onEpoch(trainer);
    }
  }

  private void sum(String when, double value) {
    if (settings.get("loop").equals("sums")) {
      gradwire.barrier();
      System.out.println("sum " + when + " is " + gradwire.allReduce(value)[0]);
    }
  }

  @Override
  public void onTrainingBatch(Trainer trainer, BatchData data) {
    show("training", data);
  }

  @Override
  public void onValidationBatch(Trainer trainer, BatchData data) {
    show("validating", data);
  }

  @Override
  public void onEpoch(Trainer trainer) {
    System.out.printf(
        "epoch ends at %d: %s%n",
        gradwire.getStep(), trainer.getTrainingResult().getValidateLoss());
  }

  /** First waits, at the step that the setting {@code what} names, for a file to let it go on. */
  private void show(String what, BatchData data) {
    long step = gradwire.getStep();
    if (step == number(what)) {
      System.out.println("holding");
      while (!Files.exists(folder.resolve("go-" + gradwire.getCluster().getRank()))) {
        LockSupport.parkNanos(10_000_000);
      }
    }
    System.out.printf(
        "%s at %d: %s%n",
        what, step, Arrays.toString(data.getBatch().getLabels().head().toFloatArray()));
  }

  private Dataset rows(NDManager manager, int count) {
    Dataset rows = Rows.numbered(manager, count, BATCH);
    if (!settings.get("data").equals("streamed")) {
      return rows;
    }
    return new Dataset() {
      @Override
      public Iterable<Batch> getData(NDManager manager) throws IOException, TranslateException {
        return rows.getData(manager);
      }

      @Override
      public void prepare(Progress progress) {}
    };
  }

  private int number(String name) {
    return Integer.parseInt(settings.getOrDefault(name, "-1"));
  }
}
