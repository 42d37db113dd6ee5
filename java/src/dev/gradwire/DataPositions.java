package dev.gradwire;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.translate.TranslateException;
import dev.gradwire.proto.DataPosition;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.concurrent.ExecutorService;
import java.util.stream.Collectors;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * How far a run has come in each of its data sets.
 *
 * <p>A position counts the batches handed to the program, above any prefetching, so at the end of a
 * step it is the number trained on. A restarted program reads its data from the first epoch again,
 * and gets nothing until it reaches its position.
 */
final class DataPositions {
  private static final Logger logger = LoggerFactory.getLogger(DataPositions.class);

  private final long seed;
  private final List<Cursor> cursors = new ArrayList<>();
  private final Map<Dataset, Cursor> byDataset = new WeakHashMap<>();
  private int cursorsInUse;
  private Cursor latest;

  DataPositions(long seed) {
    this.seed = seed;
  }

  /** Takes saved positions. {@code rewindRandom} runs when the latest of them is reached. */
  synchronized void restore(List<DataPosition> saved, Runnable rewindRandom) {
    // A later trainer of the same program keeps the positions that the one before has reached.
    if (cursors.isEmpty()) {
      for (DataPosition each : saved) {
        Cursor cursor = new Cursor(each);
        cursors.add(cursor);
        latest = each.getLatest() ? cursor : latest;
      }
    }
    if (latest != null) {
      latest.onArrival = rewindRandom;
    }
  }

  synchronized List<DataPosition> save() {
    return cursors.stream()
        .map(each -> each.position.setLatest(each == latest).build())
        .collect(Collectors.toList());
  }

  synchronized boolean isUnused() {
    return cursorsInUse == 0;
  }

  /** Data sets take the saved positions in the order in which the program first reads them. */
  synchronized Cursor cursorFor(Dataset dataset) {
    return byDataset.computeIfAbsent(
        dataset,
        key -> {
          if (cursorsInUse == cursors.size()) {
            cursors.add(new Cursor(DataPosition.getDefaultInstance()));
          }
          return cursors.get(cursorsInUse++);
        });
  }

  /** The position in one data set. One thread at a time opens its epochs. */
  final class Cursor {
    private final int number = cursors.size();
    private final DataPosition saved;
    private final DataPosition.Builder position;
    private Runnable onArrival = () -> {};
    private int nextEpoch;

    private Cursor(DataPosition saved) {
      this.saved = saved;
      position = saved.toBuilder();
    }

    /** Returns a name for the next epoch that is the same after a restart. */
    String nextEpochName() {
      return number + "/" + nextEpoch;
    }

    boolean nextEpochIsFinished() {
      return nextEpoch < saved.getBatchesCount() - 1;
    }

    /** Records that all of the last epoch's work is done, validation and listeners included. */
    void finishEpoch() {
      edit(() -> position.addBatches(0));
    }

    Iterator<Batch> openNextEpoch(Dataset dataset, NDManager manager, ExecutorService executor)
        throws IOException, TranslateException {
      EpochSource source = EpochSource.of(dataset);
      if (nextEpoch == 0) {
        checkContent(new JavaRandom(seed).load(() -> source.contentFingerprint(manager)));
      }
      boolean finished = nextEpochIsFinished();
      int epoch = nextEpoch++;
      JavaRandom random = new JavaRandom(seed, number, epoch);
      if (finished) {
        source.skipEpoch(random, saved.getBatches(epoch));
        if (!nextEpochIsFinished() && saved.getBatches(nextEpoch) == 0) {
          arrive(); // The checkpoint was taken as this epoch ended.
        }
        return Collections.emptyIterator();
      }

      boolean resuming = epoch == saved.getBatchesCount() - 1;
      long skip = resuming ? saved.getBatches(epoch) : 0;
      if (epoch == position.getBatchesCount()) {
        edit(() -> position.addBatches(0));
      }
      Iterator<Batch> batches =
          source.open(manager, executor, random, skip, first -> checkOrder(first, skip > 0));
      if (resuming) {
        arrive();
        if (executor != null && source.transformsOnOtherThreads()) {
          logger.warn(
              "The data set's transforms run on prefetch threads. If any is random, this run cannot"
                  + " repeat the interrupted one exactly.");
        }
      }
      return new Watching<>(
          batches,
          (batch, index) ->
              edit(
                  () -> {
                    position.setBatches(epoch, skip + index + 1);
                    latest = this;
                  }));
    }

    private void arrive() {
      onArrival.run();
      onArrival = () -> {};
    }

    private void checkContent(int fingerprint) {
      if (saved.getBatchesCount() > 0 && fingerprint != saved.getContentFingerprint()) {
        logger.warn(
            "The training data differs from that of the checkpoint. If it comes from randomSplit,"
                + " which is not seeded, validation records may now be trained on: use"
                + " Gradwire.randomSplit.");
      }
      edit(() -> position.setContentFingerprint(fingerprint));
    }

    private void checkOrder(int fingerprint, boolean seenBefore) {
      if (seenBefore && fingerprint != saved.getOrderFingerprint()) {
        logger.warn(
            "The batches of this epoch differ from those before the checkpoint, so some records"
                + " will be repeated and others missed. The data, the batch size or the seed has"
                + " changed, or the data set shuffles with an unseeded generator of its own.");
      }
      edit(() -> position.setOrderFingerprint(fingerprint));
    }

    private void edit(Runnable change) {
      synchronized (DataPositions.this) {
        change.run();
      }
    }
  }
}
