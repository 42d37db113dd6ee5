package dev.gradwire;

import ai.djl.ndarray.BaseNDManager;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.SparseFormat;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Record;
import ai.djl.training.dataset.Sampler;
import ai.djl.translate.TranslateException;
import java.io.IOException;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.concurrent.ExecutorService;
import java.util.function.IntConsumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import java.util.zip.CRC32C;

/**
 * One epoch of a data set, in an order that a seed decides, from which a worker reads its share.
 */
abstract class EpochSource {
  final NDManager manager;
  final ExecutorService executor;

  /** Makes the epoch's random stream, from its start. */
  final Supplier<JavaRandom> random;

  /** Is given a hash of the epoch's very first batch. */
  IntConsumer onFirstBatch = hash -> {};

  private EpochSource(NDManager manager, ExecutorService executor, Supplier<JavaRandom> random) {
    this.manager = manager;
    this.executor = executor;
    this.random = random;
  }

  /** Returns the source that skips batches most cheaply for this data set. */
  static EpochSource of(
      Dataset dataset, NDManager manager, ExecutorService executor, Supplier<JavaRandom> random) {
    return dataset instanceof RandomAccessDataset && usesItsSampler(dataset)
        ? new Sampled((RandomAccessDataset) dataset, manager, executor, random)
        : new Streamed(dataset, manager, executor, random);
  }

  /** Returns a hash of the data that does not depend on its order, or 0. */
  abstract int contentFingerprint() throws IOException, TranslateException;

  /** Passes over an epoch of which this many batches were dealt. */
  abstract void skip(long batches) throws IOException, TranslateException;

  /** Returns the rest of this worker's batches under the dealer's present seats. */
  abstract Iterator<Batch> readHand(Dealer dealer) throws IOException, TranslateException;

  /**
   * Skips to where the dealer is, and returns this worker's batches, each of which moves it on. The
   * result follows any change of seats, and so can have more after it has ended.
   */
  final Iterator<Batch> open(Dealer dealer) throws IOException, TranslateException {
    Iterator<Batch> first = readHand(dealer);
    return new Iterator<>() {
      private Iterator<Batch> batches = first;

      @Override
      public boolean hasNext() {
        if (current().hasNext()) {
          return true;
        }
        while (dealer.handOver()) {
          // These rounds had nothing for this worker.
        }
        return false;
      }

      @Override
      public Batch next() {
        Batch batch = current().next();
        dealer.handOver();
        return batch;
      }

      private Iterator<Batch> current() {
        if (!dealer.isDealing()) {
          batches = unchecked(() -> readHand(dealer));
        }
        return batches;
      }
    };
  }

  /** Loads data from within an iterator, which can throw no checked exception. */
  static <T> T unchecked(JavaRandom.Loading<T> loading) {
    try {
      return loading.run();
    } catch (IOException | TranslateException e) {
      throw new GradwireException("the data could not be read again: " + e, e);
    }
  }

  /** Whether transforms would run on the executor's threads, in no fixed order. */
  boolean transformsOnOtherThreads() {
    return false;
  }

  private static boolean usesItsSampler(Dataset dataset) {
    return Arrays.stream(dataset.getClass().getMethods())
        .filter(method -> method.getName().equals("getData"))
        .filter(method -> !List.of(method.getParameterTypes()).contains(Sampler.class))
        .allMatch(method -> method.getDeclaringClass() == RandomAccessDataset.class);
  }

  private static int hash(NDList data, NDList labels) {
    CRC32C crc = new CRC32C();
    Stream.concat(data.stream(), labels.stream())
        .filter(
            array ->
                array.getDataType() != DataType.STRING
                    && array.getSparseFormat() == SparseFormat.DENSE)
        .forEach(array -> crc.update(array.toByteArray()));
    return (int) crc.getValue();
  }

  /** Skips lists of indices, and so loads nothing that it does not return. */
  private static final class Sampled extends EpochSource {
    private static final int RECORDS_HASHED = 8;

    private final RandomAccessDataset dataset;

    /** The batches that may be dealt again. Asked twice, a sampler may give another order. */
    private final NavigableMap<Long, List<Long>> recent = new TreeMap<>();

    private Iterator<List<Long>> sample;
    private long batchesDrawn;
    private long recordsDrawn;

    Sampled(
        RandomAccessDataset dataset,
        NDManager manager,
        ExecutorService executor,
        Supplier<JavaRandom> random) {
      super(manager, executor, random);
      this.dataset = dataset;
    }

    @Override
    int contentFingerprint() throws IOException, TranslateException {
      dataset.prepare();
      long size = dataset.size();
      int hash = Long.hashCode(size);
      try (NDManager scope = manager.newSubManager()) {
        for (int i = 0; size > 0 && i < RECORDS_HASHED; i++) {
          Record each = dataset.get(scope, i * size / RECORDS_HASHED);
          hash = 31 * hash + hash(each.getData(), each.getLabels());
        }
      }
      return hash;
    }

    /** A sampler of the user's may remember earlier epochs, as in a random stream of its own. */
    @Override
    void skip(long batches) throws IOException, TranslateException {
      drawUpTo(batches);
      sample.hasNext();
    }

    @Override
    Iterator<Batch> readHand(Dealer dealer) throws IOException, TranslateException {
      drawUpTo(dealer.next());
      long done =
          recordsDrawn
              - recent.tailMap(dealer.next()).values().stream().mapToLong(List::size).sum();
      Iterator<List<Long>> indices = dealer.deal(indicesFor(dealer), each -> {});
      Sampler rest =
          new Sampler() {
            @Override
            public Iterator<List<Long>> sample(RandomAccessDataset ignored) {
              return indices;
            }

            @Override
            public int getBatchSize() {
              return field("sampler", Sampler.class).getBatchSize();
            }
          };
      PrivateField progress = new PrivateField(Batch.class, "progress");
      return new Watching<>(
          dataset.getData(manager, rest, executor).iterator(),
          (batch, index) -> progress.set(batch, done + batch.getProgress() * dealer.seats()));
    }

    @Override
    boolean transformsOnOtherThreads() {
      return executor != null
          && (field("pipeline", Object.class) != null
              || field("targetPipeline", Object.class) != null);
    }

    private Iterator<List<Long>> indicesFor(Dealer dealer) {
      return new Iterator<>() {
        private long number = dealer.next();

        @Override
        public boolean hasNext() {
          return number < batchesDrawn || sample.hasNext();
        }

        @Override
        public List<Long> next() {
          recent.headMap(dealer.oldestNeeded()).clear();
          if (number == batchesDrawn) {
            recent.put(number, draw());
          }
          return recent.get(number++);
        }
      };
    }

    private void drawUpTo(long batches) throws IOException, TranslateException {
      if (sample == null) {
        dataset.prepare();
        JavaRandom stream = random.get();
        sample = stream.around(stream.get(() -> field("sampler", Sampler.class).sample(dataset)));
      }
      while (batchesDrawn < batches && sample.hasNext()) {
        draw();
      }
    }

    private List<Long> draw() {
      List<Long> indices = sample.next();
      if (batchesDrawn++ == 0) {
        onFirstBatch.accept(indices.hashCode());
      }
      recordsDrawn += indices.size();
      return indices;
    }

    private <T> T field(String name, Class<T> type) {
      return new PrivateField(RandomAccessDataset.class, name).get(dataset, type);
    }
  }

  /** Any other data set. It skips batches by loading them, and goes back by starting again. */
  private static final class Streamed extends EpochSource {
    private final Dataset dataset;
    private Iterator<Batch> stream;
    private long loaded;

    Streamed(
        Dataset dataset, NDManager manager, ExecutorService executor, Supplier<JavaRandom> random) {
      super(manager, executor, random);
      this.dataset = dataset;
    }

    @Override
    int contentFingerprint() {
      return 0;
    }

    @Override
    void skip(long batches) {
      // Loading every earlier epoch again would cost too much. The fingerprint of the next one
      // shows whether the data set depended on them.
    }

    @Override
    Iterator<Batch> readHand(Dealer dealer) throws IOException, TranslateException {
      if (stream == null || loaded > dealer.next()) {
        JavaRandom draws = random.get();
        loaded = 0;
        stream =
            new Watching<>(
                draws.around(draws.load(() -> dataset.getData(manager, executor).iterator())),
                (batch, index) -> {
                  if (loaded++ == 0) {
                    onFirstBatch.accept(hash(batch.getData(), batch.getLabels()));
                  }
                  if (dealer.seats() > 1) {
                    adopt(batch.getManager(), manager);
                  }
                });
      }
      while (loaded < dealer.next() && stream.hasNext()) {
        stream.next().close();
      }
      return dealer.deal(stream, Batch::close);
    }

    /**
     * DJL's iterator closes its batches on reaching the end, when the dealer may still hold one.
     */
    private static void adopt(NDManager child, NDManager parent) {
      NDManager maker = child.getParentManager();
      if (isBelow(maker, parent)) {
        String id = new PrivateField(BaseNDManager.class, "uid").get(child, String.class);
        maker.detachInternal(id);
        new PrivateField(BaseNDManager.class, "parent").set(child, parent);
        parent.attachUncappedInternal(id, child);
      }
    }

    private static boolean isBelow(NDManager manager, NDManager ancestor) {
      return manager != null
          && (manager.getParentManager() == ancestor
              || isBelow(manager.getParentManager(), ancestor));
    }
  }
}
