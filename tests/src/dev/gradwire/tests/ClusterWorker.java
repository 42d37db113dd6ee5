package dev.gradwire.tests;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Parameter;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Record;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.evaluator.IndexEvaluator;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.listener.EarlyStoppingListener.EarlyStoppedException;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import ai.djl.util.PairList;
import ai.djl.util.Progress;
import dev.gradwire.BlockOptimizer;
import dev.gradwire.Cluster;
import dev.gradwire.Compression;
import dev.gradwire.Gradwire;
import dev.gradwire.testing.Digits;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.locks.LockSupport;

/** DJL programs for any launcher. The arguments are a program's name, and then NAME=VALUE. */
public final class ClusterWorker {
  private final Map<String, String> settings = new HashMap<>();
  private final Cluster cluster = Cluster.fromEnvironment();
  private final int rank = cluster.getRank();
  private final Gradwire.Builder builder =
      Gradwire.builder().optCluster(cluster).optTimeout(Duration.ofSeconds(60));

  private ClusterWorker(String[] args) {
    Arrays.stream(args)
        .skip(1)
        .map(each -> each.split("=", 2))
        .forEach(each -> settings.put(each[0], each[1]));
    if (settings.containsKey("checkpoint")) {
      builder.optCheckpoint(Path.of(settings.get("checkpoint")), number("every"));
    }
    Cluster.Builder more = cluster.toBuilder().optStaleness(Math.max(0, number("staleness")));
    if (settings.containsKey("localSteps")) {
      more.optLocalSteps(number("localSteps"));
    }
    if (settings.containsKey("tls")) {
      Path files = Path.of(settings.get("tls"));
      more.optTls(files.resolve("authority.pem"))
          .optCertificate(files.resolve("member.pem"), files.resolve("member.key"), true);
    }
    builder.optCluster(more.build());
    if (settings.containsKey("timeout")) {
      builder.optTimeout(Duration.ofSeconds(number("timeout")));
    }
    if (settings.containsKey("compression")) {
      builder.optCompression(Compression.parse(settings.get("compression")));
    }
  }

  public static void main(String[] args) throws Exception {
    ClusterWorker worker = new ClusterWorker(args);
    switch (args[0]) {
      case "whole":
        worker.shareEachBatch();
        break;
      case "fit":
        worker.fit();
        break;
      case "loop":
        worker.loop();
        break;
      case "together":
        worker.actTogether();
        break;
      case "habits":
        worker.followDjlHabits();
        break;
      default:
        worker.actAsTheOracle();
    }
  }

  /** However many workers there are, a step takes the same 32 images. */
  private void shareEachBatch() throws Exception {
    try (Gradwire gradwire = builder.optClipGlobalNorm(0.5f).build();
        Digits digits = Digits.mlp()) {
      Engine.getInstance().setRandomSeed(1 + rank);
      try (Trainer trainer = digits.trainer(evaluating(gradwire))) {
        gradwire.fit(
            trainer,
            2,
            digits.dataset(320).setSampling(32 / cluster.getWorldSize(), true).build(),
            digits.dataset(77).build());
        System.out.println("steps " + gradwire.getStep());
        System.out.println(
            "accuracy " + trainer.getTrainingResult().getValidateEvaluation("Accuracy"));
        System.out.println("weights " + Arrays.toString(digits.weights()));
      }
    }
  }

  /** Has dropout, batch norm, and batches that do not go round evenly. */
  private void fit() throws Exception {
    Gradwire gradwire = builder.build();
    TrainingListenerAdapter faults =
        new TrainingListenerAdapter() {
          @Override
          public void onTrainingBatch(Trainer trainer, BatchData data) {
            long step = gradwire.getStep();
            System.out.println("batch after step " + step + ".");
            if (rank == 1
                && step == number("haltAt")
                && Path.of(settings.get("checkpoint") + "-halted").toFile().mkdir()) {
              Runtime.getRuntime().halt(9);
            }
            LockSupport.parkNanos(number("pause") * 1_000_000L);
          }

          @Override
          public void onValidationBatch(Trainer trainer, BatchData data) {
            System.out.println("validating after step " + gradwire.getStep() + ".");
            throwIf(gradwire.getStep() == number("throwAt"));
            if (gradwire.getStep() == number("restAt")) {
              LockSupport.parkNanos(3_000_000_000L);
            }
          }
        };
    try (Digits digits = Digits.normalized();
        Trainer trainer = digits.trainer(Digits.config(gradwire, faults))) {
      System.out.println("began at " + gradwire.getStep());
      if (settings.containsKey("barrier")
          && (!gradwire.hasJoinedLate() || number("barrier") == 2)) {
        gradwire.barrier();
      }
      gradwire.fit(
          trainer, 6, digits.dataset(9 * Digits.BATCH - 3).build(), digits.dataset(20).build());
      System.out.println("steps " + gradwire.getStep());
      System.out.println("hash " + Arrays.hashCode(digits.weights()));
    }
  }

  /** Worker 1 has fewer batches, or throws in or between two. */
  private void loop() throws Exception {
    Gradwire gradwire = builder.build();
    String fault = rank == 1 ? settings.getOrDefault("throw", "") : "";
    try (Digits digits = Digits.normalized()) {
      try (Trainer trainer = digits.trainer(Digits.config(gradwire))) {
        Dataset own =
            digits
                .dataset((rank == 1 && !settings.containsKey("shard") ? 6 : 9) * Digits.BATCH)
                .build();
        for (Batch batch :
            trainer.iterateDataset(settings.containsKey("shard") ? gradwire.shard(own) : own)) {
          try (batch) {
            throwIf(fault.equals("between") && gradwire.getStep() == 2);
            EasyTrain.trainBatch(trainer, batch);
            throwIf(fault.equals("within") && gradwire.getStep() == 2);
            trainer.step();
          }
        }
      }
      System.out.println("hash " + Arrays.hashCode(digits.weights()));
    }
  }

  private void actTogether() throws Exception {
    Gradwire gradwire = builder.build();
    gradwire.barrier();
    System.out.println("sums " + Arrays.toString(gradwire.allReduce(1, rank)));
    TrainingListenerAdapter impatient =
        new TrainingListenerAdapter() {
          @Override
          public void onEpoch(Trainer trainer) {
            throw new EarlyStoppedException(1, "enough");
          }
        };
    for (int turn = 0; turn < 2; turn++) {
      try (Digits digits = Digits.mlp();
          Trainer trainer =
              digits.trainer(
                  Digits.config(gradwire).addTrainingListeners(gradwire.onRankZero(impatient)))) {
        System.out.println(
            "told " + Arrays.toString(gradwire.broadcast(new byte[] {(byte) (7 + rank)})));
        gradwire.fit(trainer, 5, digits.dataset(4 * Digits.BATCH).build(), null);
      } catch (EarlyStoppedException e) {
        System.out.println("trainer " + turn + " stopped at " + gradwire.getStep());
      }
    }
    // Nobody else will join this one.
    if (rank == 0) {
      Thread.currentThread().interrupt();
      gradwire.barrier();
    }
  }

  /** Streams its training set, has not prepared its validation set, and listens on worker 0. */
  private void followDjlHabits() throws Exception {
    Gradwire gradwire = builder.build();
    TrainingListener stopper =
        EarlyStoppingListener.builder().optMaxMillis(0).optMinEpochs(2).build();
    DefaultTrainingConfig config =
        Digits.config(gradwire)
            .addEvaluator(new IndexEvaluator(new Accuracy(), 0))
            .addTrainingListeners(gradwire.onRankZero(TrainingListener.Defaults.basic()))
            .addTrainingListeners(gradwire.onRankZero(stopper));
    try (Digits digits = Digits.mlp();
        Trainer trainer = digits.trainer(config)) {
      try {
        gradwire.fit(
            trainer,
            9,
            streamed(digits.dataset(3 * Digits.BATCH).build()),
            new Unprepared(digits.dataset(77).build()));
      } catch (EarlyStoppedException e) {
        System.out.println("stopped at " + gradwire.getStep());
      }
      System.out.println("results " + new TreeMap<>(trainer.getTrainingResult().getEvaluations()));
    }
  }

  private static Dataset streamed(Dataset dataset) {
    return new Dataset() {
      @Override
      public Iterable<Batch> getData(NDManager manager) throws IOException, TranslateException {
        return dataset.getData(manager);
      }

      @Override
      public void prepare(Progress progress) {}
    };
  }

  /** Does what oracle_worker.cc does, with no Trainer. */
  private void actAsTheOracle() {
    Table table = new Table();
    try (NDManager manager = NDManager.newBaseManager()) {
      table.initialize(manager, DataType.FLOAT32, new Shape(1));
      NDArray weights = table.getParameters().valueAt(0).getArray();
      Gradwire gradwire =
          builder.optCluster(cluster.toBuilder().optSumOverWorkers(true).build()).build();
      try (BlockOptimizer optimizer =
          gradwire.newOptimizer(
              table, Optimizer.sgd().setLearningRateTracker(Tracker.fixed(1)).build())) {
        for (int step = 1; step <= number("steps"); step++) {
          try (GradientCollector collector = Engine.getInstance().newGradientCollector()) {
            collector.backward(weights.get(":,{}", rank).sum().mul(step));
          }
          optimizer.step();
        }
      }
      System.out.println("means " + Arrays.toString(weights.mean(new int[] {0}).toFloatArray()));
    }
  }

  private static DefaultTrainingConfig evaluating(Gradwire gradwire) {
    return Digits.config(gradwire, new EvaluatorTrainingListener()).addEvaluator(new Accuracy());
  }

  private static void throwIf(boolean condition) {
    if (condition) {
      throw new ArithmeticException("a bad batch");
    }
  }

  private int number(String name) {
    return Integer.parseInt(settings.getOrDefault(name, "-1"));
  }

  /** Is empty until it has been prepared, as DJL's own data sets are. */
  private static final class Unprepared extends RandomAccessDataset {
    private final RandomAccessDataset records;
    private long size;

    Unprepared(RandomAccessDataset records) {
      super(new ArrayDataset.Builder().setSampling(Digits.BATCH, false));
      this.records = records;
    }

    @Override
    public void prepare(Progress progress) {
      size = records.size();
    }

    @Override
    protected long availableSize() {
      return size;
    }

    @Override
    public Record get(NDManager manager, long index) throws IOException {
      return records.get(manager, index);
    }
  }

  private static final class Table extends AbstractBlock {
    Table() {
      addParameter(
          Parameter.builder()
              .setName("w")
              .setType(Parameter.Type.OTHER)
              .optInitializer(Initializer.ZEROS)
              .optShape(new Shape(200_000, 4))
              .build());
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
      return inputs;
    }

    @Override
    public Shape[] getOutputShapes(Shape[] inputShapes) {
      return inputShapes;
    }
  }
}
