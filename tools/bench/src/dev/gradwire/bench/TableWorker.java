package dev.gradwire.bench;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDArrays;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.ParallelBlock;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.pytorch.engine.PtNDArray;
import ai.djl.pytorch.jni.JniUtils;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.Cluster;
import dev.gradwire.EmbeddingTables;
import dev.gradwire.Gradwire;
import dev.gradwire.Recipe;
import dev.gradwire.RowwiseAdagrad;
import dev.gradwire.Table;
import java.io.BufferedReader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.stream.LongStream;

/**
 * {@code KIND TABLES ROWS WIDTH IDS} trains embeddings on the batches in a file of ids. For each
 * line of its input it takes a turn. It answers with the median milliseconds of a lookup, a
 * backward pass and a step together, and with the norm of the first batch's rows.
 *
 * <p>{@code tables}, {@code rowwise} and {@code sgd} first give every id a row, and answer the line
 * {@code growth} with what that took. {@code sparse} and {@code djl} have an IdEmbedding for each
 * table. {@code large} only gives the rows, with checkpoints in the folder {@code IDS}, and answers
 * with its peak memory and the table's, in MiB.
 */
final class TableWorker {
  static final int BATCH = 2048;
  private static final int STEPS_IN_A_TURN = 10;
  private static final Tracker RATE = Tracker.fixed(0.01f);

  private final String kind;
  private final int tables;
  private final int rows;
  private final int width;
  private final Model model = Model.newInstance("tables");
  private final NDManager manager = model.getNDManager();
  private final Cluster cluster = Cluster.fromEnvironment();
  private final Trainer trainer;
  private final NDArray gradient;

  private TableWorker(String[] args) {
    kind = args[0];
    tables = Integer.parseInt(args[1]);
    rows = Integer.parseInt(args[2]);
    width = Integer.parseInt(args[3]);
    model.setBlock(List.of("sparse", "djl").contains(kind) ? idEmbeddings() : embeddingTables());
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.l2Loss())
            .optInitializer(Initializer.ZEROS, Parameter.Type.WEIGHT)
            .optOptimizer(optimizer());
    Gradwire.Builder gradwire = Gradwire.builder().optCluster(cluster);
    if (kind.equals("large")) {
      gradwire.optCheckpoint(Path.of(args[4]), 0).optOwnDataPosition(true);
    }
    trainer =
        model.newTrainer(
            kind.equals("djl") ? config : config.addTrainingListeners(gradwire.build()));
    trainer.initialize(Collections.nCopies(tables, new Shape(BATCH)).toArray(new Shape[0]));
    gradient = manager.arange((float) BATCH * tables * width).cos().reshape(BATCH, -1);
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    Machine.flushDenormals();
    TableWorker worker = new TableWorker(args);
    if (args[0].equals("large")) {
      worker.outgrow();
    } else {
      worker.answer(worker.readBatches(Path.of(args[4])));
    }
  }

  private Block embeddingTables() {
    EmbeddingTables.Builder builder = EmbeddingTables.builder().optConcatenate(true);
    for (int i = 0; i < tables; i++) {
      builder.add(Table.of("t" + i, width).withScale(0));
    }
    return builder.build();
  }

  private Block idEmbeddings() {
    ParallelBlock all = new ParallelBlock(TableWorker::sideBySide);
    for (int i = 0; i < tables; i++) {
      int table = i;
      all.add(
          new SequentialBlock()
              .add(inputs -> new NDList(inputs.get(table)))
              .add(
                  new IdEmbedding.Builder()
                      .setDictionarySize(rows)
                      .setEmbeddingSize(width)
                      .build()));
    }
    return all;
  }

  private static NDList sideBySide(List<NDList> outputs) {
    NDList all = new NDList();
    outputs.forEach(all::addAll);
    // Of a single array, DJL's concat makes a copy that has no gradient.
    return all.size() == 1 ? all : new NDList(NDArrays.concat(all, 1));
  }

  private Optimizer optimizer() {
    // Stock DJL cannot run Adagrad, and this is the cheapest that it can.
    if (List.of("djl", "sgd").contains(kind)) {
      return Optimizer.sgd().setLearningRateTracker(RATE).build();
    }
    if (kind.equals("sparse")) {
      return Recipe.builder(Optimizer.adam().optLearningRateTracker(RATE).build())
          .optSparseRows(true)
          .build();
    }
    // The peers add their epsilon of 1e-8 after the root.
    return kind.equals("rowwise")
        ? RowwiseAdagrad.builder().optLearningRateTracker(RATE).optEpsilon(1e-16f).build()
        : Optimizer.adagrad().optLearningRateTracker(RATE).optEpsilon(1e-16f).build();
  }

  /** Returns this worker's share. */
  private List<NDList> readBatches(Path file) throws IOException {
    LongBuffer ids =
        ByteBuffer.wrap(Files.readAllBytes(file)).order(ByteOrder.LITTLE_ENDIAN).asLongBuffer();
    List<NDList> batches = new ArrayList<>();
    long[] own = new long[BATCH];
    for (int batch = cluster.getRank();
        batch < ids.capacity() / tables / BATCH;
        batch += cluster.getWorldSize()) {
      NDList inputs = new NDList();
      for (ids.position(batch * tables * BATCH); inputs.size() < tables; ) {
        ids.get(own);
        inputs.add(manager.create(own));
      }
      batches.add(inputs);
    }
    return batches;
  }

  private void answer(List<NDList> batches) throws IOException, InterruptedException {
    String growth = model.getBlock() instanceof EmbeddingTables ? fill() : "";
    int next = 0;
    BufferedReader input = Machine.input();
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      if (line.equals("growth")) {
        System.out.println(growth);
        continue;
      }
      double[] times = new double[line.equals("once") ? 1 : STEPS_IN_A_TURN];
      for (int i = 0; i < times.length; i++, next++) {
        times[i] =
            train(
                batches.get(next % batches.size()),
                batches.get((next + 1) % batches.size()),
                gradient);
      }
      Arrays.sort(times);
      try (NDManager scope = manager.newSubManager()) {
        batches.get(0).tempAttach(scope);
        float norm = trainer.evaluate(batches.get(0)).head().norm().getFloat();
        // Longer than OpenMP's threads spin.
        Thread.sleep(250);
        System.out.println(times[times.length / 2] + " " + norm);
      }
    }
  }

  /** Returns how much the process has grown in MiB, and the median and the longest step. */
  private String fill() throws IOException {
    NDArray zeros = gradient.zerosLike();
    double before = Machine.residentMemory();
    List<Double> times = new ArrayList<>();
    for (long first = 0; first < rows; first += (long) BATCH * cluster.getWorldSize()) {
      try (NDManager scope = manager.newSubManager()) {
        long own = first + (long) BATCH * cluster.getRank();
        NDArray ids =
            scope.create(LongStream.range(own, own + BATCH).map(id -> id % rows).toArray());
        times.add(train(new NDList(Collections.nCopies(tables, ids)), null, zeros));
      }
    }
    // The first steps compile Java's code.
    List<Double> later = new ArrayList<>(times.subList(3, times.size()));
    Collections.sort(later);
    return Machine.peakMemory()
        - before
        + " "
        + later.get(later.size() / 2)
        + " "
        + Collections.max(later);
  }

  private void outgrow() throws IOException {
    EmbeddingTables block = (EmbeddingTables) model.getBlock();
    if (block.getStats("t0").getRows() == 0) {
      fill();
    }
    long bytes = block.getStats("t0").getBytes();
    trainer.close();
    System.out.println(Machine.peakMemory() + " " + bytes / 0x1p20);
  }

  private double train(NDList batch, NDList next, NDArray upstream) {
    long start = System.nanoTime();
    try (NDManager scope = manager.newSubManager()) {
      batch.stream().distinct().forEach(each -> each.tempAttach(scope));
      try (GradientCollector collector = trainer.newGradientCollector()) {
        Objects.requireNonNull(collector);
        JniUtils.backward(
            (PtNDArray) trainer.forward(batch).head(), (PtNDArray) upstream, false, false);
      }
      if (next != null && cluster.getWorldSize() > 1) {
        ((EmbeddingTables) model.getBlock()).prefetch(next);
      }
      trainer.step();
    }
    return (System.nanoTime() - start) / 1e6;
  }
}
