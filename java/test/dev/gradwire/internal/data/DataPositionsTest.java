package dev.gradwire.internal.data;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.BatchSampler;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.Sampler;
import ai.djl.translate.TranslateException;
import ai.djl.util.Progress;
import dev.gradwire.Cluster;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.internal.jni.Tuning;
import dev.gradwire.proto.DataPosition;
import dev.gradwire.proto.ExchangeState;
import dev.gradwire.proto.RunReport;
import dev.gradwire.proto.RunSpec;
import dev.gradwire.proto.RunState;
import dev.gradwire.testing.Checks;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The data of several workers that come and go. DealingTest does it with real processes. */
class DataPositionsTest {
  private static final int EPOCHS = 3;

  private final NDManager manager = NDManager.newBaseManager();
  private final ExecutorService executor = Executors.newSingleThreadExecutor();

  private enum Kind {
    SAMPLED,
    PREFETCHED,
    SAMPLED_BY_ITS_OWN_GENERATOR,
    STREAMED
  }

  @AfterEach
  void close() {
    executor.shutdown();
    manager.close();
  }

  @ParameterizedTest
  @EnumSource
  void everyEpochHasEveryRowWhoeverComesAndGoes(Kind kind) {
    String log =
        Checks.logOf(
            () -> {
              for (int seed = 0; seed < 150; seed++) {
                new Job(kind, seed).run();
              }
            });
    assertFalse(log.contains("WARN"), log);
  }

  @Test
  void aPositionThatCountsOnlyOneWorkersBatchesResumes() throws Exception {
    List<Integer> order = new ArrayList<>();
    Worker whole = new Worker(Kind.SAMPLED, 11, 0, 1, null);
    whole.openEpoch(1);
    while (whole.batches.hasNext()) {
      order.add(whole.nextRow());
    }

    RunState.Builder state =
        RunState.newBuilder()
            .setExchange(ExchangeState.newBuilder().setWorkers(3))
            .addData(
                DataPosition.newBuilder(whole.data.save().get(0))
                    .clearDealt()
                    .clearRecords()
                    .clearFirstBatchRecords()
                    .clearBatches()
                    .addAllBatches(List.of(4L, 3L)));
    for (int rank = 0; rank < 2; rank++) {
      Worker resumed =
          new Worker(Kind.SAMPLED, 11, rank, 2, RunReport.newBuilder().setRun(state).build());
      resumed.openEpoch(1);
      assertEquals(order.get(9 + rank), resumed.nextRow());
      assertFalse(resumed.batches.hasNext());
    }
  }

  /** A synchronous job that loses workers, takes them back, and resumes on another number. */
  private final class Job {
    private final Kind kind;
    private final String name;
    private final Random random;
    private final int rows;
    private final int batchesInStep;
    private final Map<Integer, Worker> present = new TreeMap<>();
    private int workers;

    Job(Kind kind, int seed) throws Exception {
      this.kind = kind;
      name = "seed " + seed;
      random = new Random(seed * 7919L);
      rows = 1 + random.nextInt(25);
      batchesInStep = 1 + random.nextInt(2);
      start(null, 0);
    }

    void run() throws Exception {
      for (int epoch = 0; epoch < EPOCHS; epoch++) {
        Set<Integer> trained = new HashSet<>();
        for (Worker each : present.values()) {
          each.openEpoch(epoch);
        }
        while (any().batches.hasNext()) {
          step(epoch, trained);
          if (random.nextInt(8) == 0) {
            RunState.Builder saved = RunState.newBuilder().addAllData(any().data.save());
            start(RunReport.newBuilder().setRun(saved).build(), epoch);
          }
        }
        present.values().forEach(each -> assertFalse(each.batches.hasNext(), name));
        assertEquals(IntStream.range(0, rows).boxed().collect(Collectors.toSet()), trained, name);
      }
    }

    private void start(RunReport checkpoint, int epoch) throws Exception {
      workers = 1 + random.nextInt(5);
      present.clear();
      for (int rank = 0; rank < workers; rank++) {
        present.put(rank, new Worker(kind, rows, rank, workers, checkpoint));
        present.get(rank).openEpoch(epoch);
      }
    }

    private void step(int epoch, Set<Integer> trained) throws Exception {
      Map<Integer, List<Integer>> taken = new TreeMap<>();
      present.forEach((rank, each) -> taken.put(rank, each.nextRows(batchesInStep)));
      assertEquals(1, taken.values().stream().map(List::size).distinct().count(), name);
      Map<Integer, Integer> holders = new TreeMap<>();
      taken.forEach((rank, own) -> own.forEach(row -> holders.putIfAbsent(row, rank)));
      Set<Integer> dealt = holders.keySet();
      // Only the last round can be too short to go round.
      int repeats = taken.values().stream().mapToInt(List::size).sum() - dealt.size();
      assertTrue(repeats == 0 || trained.size() + dealt.size() == rows, name);
      assertTrue(Collections.disjoint(dealt, trained), name);

      RunState began = any().data.beginStep();
      present.values().forEach(each -> each.data.beginStep());
      // An epoch that has been seen to end is dealt no more.
      if (any().data.isMidEpoch()) {
        present.keySet().removeIf(rank -> present.size() > 1 && random.nextInt(6) == 0);
        for (int rank = 0; rank < workers; rank++) {
          if (!present.containsKey(rank) && random.nextInt(4) == 0) {
            RunReport welcome = RunReport.newBuilder().setRun(began).setJoinedLate(true).build();
            Worker newcomer = new Worker(kind, rows, rank, workers, welcome);
            newcomer.openEpoch(epoch);
            // It takes the batches of one that it replaces, or else repeats some.
            List<Integer> first = newcomer.nextRows(batchesInStep);
            assertEquals(taken.getOrDefault(rank, taken.values().iterator().next()), first, name);
            newcomer.data.beginStep();
            present.put(rank, newcomer);
          }
        }
      }
      RunReport.Builder report = RunReport.newBuilder().setHasMet(true);
      IntStream.range(0, workers)
          .filter(rank -> !present.containsKey(rank))
          .forEach(report::addAbsent);
      present.values().forEach(each -> each.data.afterStep(report.build()));
      holders.values().retainAll(present.keySet());
      trained.addAll(holders.keySet());
    }

    private Worker any() {
      return present.values().iterator().next();
    }
  }

  /** Each of its batches is one row, which holds its own number. */
  private final class Worker {
    final DataPositions data;
    Iterator<Batch> batches;

    private final Dataset dataset;
    private final ExecutorService prefetcher;

    Worker(Kind kind, int rows, int rank, int workers, RunReport start) {
      RunSpec.Builder spec = RunSpec.newBuilder();
      spec.getClusterBuilder().setRank(rank).setWorkers(workers);
      Cluster cluster = Cluster.builder().setRank(rank, workers).build();
      data =
          new DataPositions(
              new Options(spec.build(), cluster, new Tuning(0, false, false, false), false, false));
      if (start != null) {
        data.restore(start, () -> {}, start.getJoinedLate());
      }
      ArrayDataset.Builder builder =
          new ArrayDataset.Builder().setData(manager.arange(rows)).setSampling(1, true);
      if (kind == Kind.SAMPLED_BY_ITS_OWN_GENERATOR) {
        builder.setSampling(shuffling(new Random(3)));
      }
      dataset = kind == Kind.STREAMED ? streamed(builder.build()) : builder.build();
      prefetcher = kind == Kind.PREFETCHED ? executor : null;
    }

    void openEpoch(int epoch) throws IOException, TranslateException {
      DataPositions.Cursor cursor = data.cursorFor(dataset);
      while (cursor.nextEpoch() <= epoch) {
        batches = cursor.openNextEpoch(dataset, manager, prefetcher);
      }
    }

    int nextRow() {
      try (Batch batch = batches.next()) {
        return batch.getData().head().toIntArray()[0];
      }
    }

    List<Integer> nextRows(int most) {
      List<Integer> rows = new ArrayList<>();
      while (rows.size() < most && batches.hasNext()) {
        rows.add(nextRow());
      }
      return rows;
    }
  }

  private static Sampler shuffling(Random random) {
    return new BatchSampler(
        dataset -> {
          List<Long> order =
              LongStream.range(0, dataset.size()).boxed().collect(Collectors.toList());
          Collections.shuffle(order, random);
          return order.iterator();
        },
        1);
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
}
