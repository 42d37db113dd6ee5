package dev.gradwire;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.translate.TranslateException;
import dev.gradwire.proto.DataPosition;
import dev.gradwire.proto.RunState;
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
  private final Dealer dealer;
  private final List<Cursor> cursors = new ArrayList<>();
  private final Map<Dataset, Cursor> byDataset = new WeakHashMap<>();
  private int cursorsInUse;
  private Cursor latest;

  DataPositions(Options options) {
    seed = options.seed;
    dealer = new Dealer(options.cluster, true);
  }

  /**
   * Takes saved positions. {@code rewindRandom} runs when the latest of them is reached. Unless
   * told to {@code goBack}, a later trainer keeps the positions that the one before has reached.
   */
  synchronized void restore(RunState state, Runnable rewindRandom, boolean goBack) {
    if (cursors.isEmpty() || goBack) {
      cursors.forEach(each -> each.take(DataPosition.getDefaultInstance()));
      for (int i = 0; i < state.getDataCount(); i++) {
        if (i == cursors.size()) {
          cursors.add(new Cursor());
        }
        cursors
            .get(i)
            .take(redealt(state.getData(i), Math.max(1, state.getExchange().getWorkers())));
        latest = state.getData(i).getLatest() ? cursors.get(i) : latest;
      }
    }
    if (latest != null) {
      latest.onArrival = rewindRandom;
    }
  }

  /** Returns where the step that is about to be made began, for a worker that joins at it. */
  synchronized RunState beginStep() {
    RunState.Builder state = RunState.newBuilder().addAllData(save());
    state.getExchangeBuilder().setWorkers(dealer.workers);
    for (Cursor each : cursors) {
      int epoch = each.position.getBatchesCount() - 1;
      if (each.midEpoch) {
        state
            .getDataBuilder(each.number)
            .setBatches(epoch, each.position.getBatches(epoch) - each.sinceStep);
      }
      each.sinceStep = 0;
    }
    return state.build();
  }

  /** Whether a restarted program has yet to pass over some of the data that it has trained on. */
  synchronized boolean isOnItsWayBack() {
    return cursors.stream().anyMatch(Cursor::isBehind);
  }

  synchronized boolean isMidEpoch() {
    return cursors.stream().anyMatch(each -> each.midEpoch);
  }

  /** Says that any epoch under way was cut short on purpose. */
  synchronized void closeEpochs() {
    cursors.forEach(each -> each.midEpoch = false);
  }

  /** Returns a hash of the data that the last batch came from, or 0. */
  synchronized int fingerprint() {
    return latest == null ? 0 : latest.position.getContentFingerprint();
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
            cursors.add(new Cursor());
          }
          return cursors.get(cursorsInUse++);
        });
  }

  /** Returns a position that was reached with another number of workers, as one of ours. */
  private DataPosition redealt(DataPosition position, int workersThen) {
    DataPosition.Builder ours = position.toBuilder();
    for (int epoch = 0; epoch < ours.getBatchesCount(); epoch++) {
      ours.setBatches(epoch, ours.getBatches(epoch) * workersThen / dealer.workers);
    }
    return ours.build();
  }

  /** The position in one data set. One thread at a time opens its epochs. */
  final class Cursor {
    private final int number = cursors.size();
    private DataPosition saved = DataPosition.getDefaultInstance();
    private DataPosition.Builder position = saved.toBuilder();
    private Runnable onArrival = () -> {};
    private int nextEpoch;
    private boolean passedOver;
    private volatile boolean midEpoch;
    private int sinceStep;

    private Cursor() {}

    int nextEpoch() {
      return nextEpoch;
    }

    /** Whether the epoch that was opened last had been finished before, and so was empty. */
    boolean passedOver() {
      return passedOver;
    }

    void goBackTo(int epoch) {
      nextEpoch = epoch;
    }

    /** Returns a name for the next epoch that is the same after a restart. */
    String nextEpochName() {
      return number + "/" + nextEpoch;
    }

    private boolean nextEpochIsFinished() {
      return nextEpoch < saved.getBatchesCount() - 1;
    }

    /** Records that all of the last epoch's work is done, validation and listeners included. */
    void finishEpoch() {
      edit(() -> position.addBatches(0));
    }

    Iterator<Batch> openNextEpoch(Dataset dataset, NDManager manager, ExecutorService executor)
        throws IOException, TranslateException {
      EpochSource source = EpochSource.of(dataset, dealer);
      if (nextEpoch == 0) {
        checkContent(new JavaRandom(seed).load(() -> source.contentFingerprint(manager)));
      }
      passedOver = nextEpochIsFinished();
      int epoch = nextEpoch++;
      JavaRandom random = new JavaRandom(seed, number, epoch);
      if (passedOver) {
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
      midEpoch = true;
      sinceStep = 0;
      Iterator<Batch> batches =
          source.open(
              manager, executor, random, skip, first -> checkOrder(first, resuming && skip > 0));
      edit(() -> position.setBatches(epoch, source.skipped()));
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
                    midEpoch = true;
                    sinceStep++;
                  }),
          () -> midEpoch = false);
    }

    private void take(DataPosition restored) {
      saved = restored;
      position = restored.toBuilder();
      midEpoch = false;
    }

    private boolean isBehind() {
      return nextEpochIsFinished()
          || nextEpoch == saved.getBatchesCount() - 1 && saved.getBatches(nextEpoch) > 0;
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
