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
import java.util.concurrent.ExecutorService;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;
import java.util.function.IntConsumer;
import java.util.stream.Stream;
import java.util.zip.CRC32C;

/**
 * Opens an epoch of a data set in an order that a seed decides, at any batch of one worker's share.
 */
abstract class EpochSource {
  final Dealer dealer;
  private long skipped;

  private EpochSource(Dealer dealer) {
    this.dealer = dealer;
  }

  /** Returns the source that skips batches most cheaply for this data set. */
  static EpochSource of(Dataset dataset, Dealer dealer) {
    return dataset instanceof RandomAccessDataset && usesItsSampler(dataset)
        ? new Sampled((RandomAccessDataset) dataset, dealer)
        : new Streamed(dataset, dealer);
  }

  /** Returns a hash of the data that does not depend on its order, or 0. */
  abstract int contentFingerprint(NDManager manager) throws IOException, TranslateException;

  /** Passes over an epoch in which this many batches were trained on. */
  abstract void skipEpoch(JavaRandom random, long batches) throws IOException, TranslateException;

  /** Returns the batches after the first {@code skip}, and gives a hash of the very first. */
  abstract Iterator<Batch> open(
      NDManager manager,
      ExecutorService executor,
      JavaRandom random,
      long skip,
      IntConsumer firstBatch)
      throws IOException, TranslateException;

  /** Returns how many batches {@link #open} has skipped. An epoch may have too few. */
  final long skipped() {
    return skipped;
  }

  final <T> void skip(Iterator<T> items, long count, Consumer<T> discard) {
    for (skipped = 0; skipped < count && items.hasNext(); skipped++) {
      discard.accept(items.next());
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

    Sampled(RandomAccessDataset dataset, Dealer dealer) {
      super(dealer);
      this.dataset = dataset;
    }

    @Override
    int contentFingerprint(NDManager manager) throws IOException, TranslateException {
      dataset.prepare();
      long size = dataset.size();
      int hash = Long.hashCode(size);
      try (NDManager scope = manager.newSubManager()) {
        for (int i = 0; size > 0 && i < RECORDS_HASHED; i++) {
          Record sample = dataset.get(scope, i * size / RECORDS_HASHED);
          hash = 31 * hash + hash(sample.getData(), sample.getLabels());
        }
      }
      return hash;
    }

    /** A sampler of the user's may remember earlier epochs, as in a random stream of its own. */
    @Override
    void skipEpoch(JavaRandom random, long batches) {
      Iterator<List<Long>> indices = sample(random, first -> {});
      skip(indices, batches, each -> {});
      indices.hasNext();
    }

    @Override
    Iterator<Batch> open(
        NDManager manager,
        ExecutorService executor,
        JavaRandom random,
        long skip,
        IntConsumer firstBatch)
        throws IOException, TranslateException {
      dataset.prepare();
      Iterator<List<Long>> indices = sample(random, firstBatch);
      LongAdder skippedRecords = new LongAdder();
      skip(indices, skip, each -> skippedRecords.add(each.size()));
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
      long done = skippedRecords.sum();
      return new Watching<>(
          dataset.getData(manager, rest, executor).iterator(),
          (batch, index) -> progress.set(batch, (batch.getProgress() + done) * dealer.workers));
    }

    @Override
    boolean transformsOnOtherThreads() {
      return field("pipeline", Object.class) != null
          || field("targetPipeline", Object.class) != null;
    }

    private Iterator<List<Long>> sample(JavaRandom random, IntConsumer firstBatch) {
      Sampler sampler = field("sampler", Sampler.class);
      return dealer.deal(
          new Watching<>(
              random.around(random.get(() -> sampler.sample(dataset))),
              (indices, index) -> {
                if (index == 0) {
                  firstBatch.accept(indices.hashCode());
                }
              }),
          indices -> {});
    }

    private <T> T field(String name, Class<T> type) {
      return new PrivateField(RandomAccessDataset.class, name).get(dataset, type);
    }
  }

  /** Any other data set, whose batches can be skipped only by loading them. */
  private static final class Streamed extends EpochSource {
    private final Dataset dataset;

    Streamed(Dataset dataset, Dealer dealer) {
      super(dealer);
      this.dataset = dataset;
    }

    @Override
    int contentFingerprint(NDManager manager) {
      return 0;
    }

    @Override
    void skipEpoch(JavaRandom random, long batches) {
      // Loading every earlier epoch again would cost too much. The fingerprint of the next one
      // shows whether the data set depended on them.
    }

    @Override
    Iterator<Batch> open(
        NDManager manager,
        ExecutorService executor,
        JavaRandom random,
        long skip,
        IntConsumer firstBatch)
        throws IOException, TranslateException {
      Iterator<Batch> batches =
          new Watching<>(
              random.around(random.load(() -> dataset.getData(manager, executor).iterator())),
              (batch, index) -> {
                if (index == 0) {
                  firstBatch.accept(hash(batch.getData(), batch.getLabels()));
                }
                if (dealer.workers > 1) {
                  adopt(batch.getManager(), manager);
                }
              });
      Iterator<Batch> mine = dealer.deal(batches, Batch::close);
      skip(mine, skip, Batch::close);
      return mine;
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
