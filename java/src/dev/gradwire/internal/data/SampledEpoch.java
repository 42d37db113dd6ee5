package dev.gradwire.internal.data;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Record;
import ai.djl.training.dataset.Sampler;
import ai.djl.translate.TranslateException;
import dev.gradwire.internal.djl.DataFields;
import dev.gradwire.proto.DataPosition;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.concurrent.ExecutorService;

/**
 * An epoch of a data set with a sampler. It skips lists of indices, and so loads nothing that it
 * does not return.
 */
final class SampledEpoch extends EpochSource {
  private static final int RECORDS_HASHED = 8;

  private final RandomAccessDataset dataset;

  /** The batches that may be dealt again. Asked twice, a sampler may give another order. */
  private final NavigableMap<Long, List<Long>> recent = new TreeMap<>();

  private Iterator<List<Long>> sample;
  private long batchesDrawn;
  private long recordsDrawn;

  private List<Long> firstBatch = List.of();

  SampledEpoch(
      RandomAccessDataset dataset, NDManager manager, ExecutorService executor, long[] seeds) {
    super(manager, executor, seeds);
    this.dataset = dataset;
  }

  /** Where reading a record is random, only their number says anything. */
  @Override
  int contentFingerprint() throws IOException, TranslateException {
    int hash = hashRecords();
    return hash == hashRecords() ? hash : Long.hashCode(dataset.size());
  }

  @Override
  boolean holdsOtherDataThan(DataPosition saved, int fingerprint) {
    // A checkpoint that counts no records has hashed random ones too.
    boolean comparable =
        saved.getFirstBatchRecords() > 0 || fingerprint != Long.hashCode(dataset.size());
    return comparable && fingerprint != saved.getContentFingerprint();
  }

  /** It goes by records, so the batch size may have changed, unless batches are owed. */
  @Override
  Place resume(DataPosition saved, long dealt) throws IOException, TranslateException {
    if (saved.getRecords() == 0 || saved.getOwedCount() > 0 || saved.getHeldCount() > 0) {
      drawUpTo(1);
      recent.put(0L, firstBatch);
      return new Place(dealt, firstBatch.hashCode() == saved.getOrderFingerprint());
    }
    drawUpTo(0);
    List<Long> opening = new ArrayList<>();
    while (recordsDrawn < saved.getRecords() && sample.hasNext()) {
      List<Long> batch = draw();
      batch.stream().limit(saved.getFirstBatchRecords() - opening.size()).forEach(opening::add);
      int beyond = (int) Math.max(0, recordsDrawn - saved.getRecords());
      if (beyond > 0) {
        recent.put(batchesDrawn - 1, batch.subList(batch.size() - beyond, batch.size()));
      }
    }
    return new Place(
        batchesDrawn - recent.size(), opening.hashCode() == saved.getOrderFingerprint());
  }

  @Override
  synchronized void describe(DataPosition.Builder position, long dealt) {
    position.setOrderFingerprint(firstBatch.hashCode()).setFirstBatchRecords(firstBatch.size());
    // While a resumed epoch deals what was owed, the saved number holds.
    if (batchesDrawn >= dealt) {
      position.setRecords(recordsBefore(dealt));
    }
  }

  private int hashRecords() throws IOException, TranslateException {
    return new JavaRandom(seeds[0])
        .load(
            () -> {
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
            });
  }

  private synchronized long recordsBefore(long batch) {
    return recordsDrawn - recent.tailMap(batch).values().stream().mapToLong(List::size).sum();
  }

  /** A sampler of the user's may remember earlier epochs, as in a random stream of its own. */
  @Override
  void skip(long batches) throws IOException, TranslateException {
    drawUpTo(batches);
    sample.hasNext();
  }

  @Override
  Iterator<Batch> readHand(Dealer dealer) throws IOException, TranslateException {
    drawUpTo(dealer.oldestNeeded());
    while (batchesDrawn < dealer.next() && sample.hasNext()) {
      recent.put(batchesDrawn, draw());
    }
    long done = recordsBefore(dealer.next());
    Iterator<List<Long>> indices = dealer.deal(indicesFor(dealer), each -> {});
    Sampler rest =
        new Sampler() {
          @Override
          public Iterator<List<Long>> sample(RandomAccessDataset ignored) {
            return indices;
          }

          @Override
          public int getBatchSize() {
            return DataFields.samplerOf(dataset).getBatchSize();
          }
        };

    return new Watching<>(
        dataset.getData(manager, rest, executor).iterator(),
        batch -> DataFields.setProgress(batch, done + batch.getProgress() * dealer.seats()));
  }

  @Override
  boolean transformsOnOtherThreads() {
    return executor != null && DataFields.hasTransforms(dataset);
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
        long oldest = dealer.oldestNeeded();
        // A data set may draw on a thread that prefetches.
        synchronized (SampledEpoch.this) {
          recent.headMap(oldest).clear();
          if (number == batchesDrawn) {
            recent.put(number, draw());
          }
          return recent.get(number++);
        }
      }
    };
  }

  private void drawUpTo(long batches) throws IOException, TranslateException {
    if (sample == null) {
      dataset.prepare();
      JavaRandom stream = new JavaRandom(seeds);
      sample = stream.around(stream.get(() -> DataFields.samplerOf(dataset).sample(dataset)));
    }
    while (batchesDrawn < batches && sample.hasNext()) {
      draw();
    }
  }

  private List<Long> draw() {
    List<Long> indices = sample.next();
    if (batchesDrawn++ == 0) {
      firstBatch = List.copyOf(indices);
    }
    recordsDrawn += indices.size();
    return indices;
  }
}
