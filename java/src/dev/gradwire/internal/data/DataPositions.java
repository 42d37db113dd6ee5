package dev.gradwire.internal.data;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.translate.TranslateException;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.proto.DataPosition;
import dev.gradwire.proto.RunReport;
import dev.gradwire.proto.RunState;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.concurrent.ExecutorService;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * How far a run has come in each of its data sets.
 *
 * <p>A position counts the batches handed to the programs of all workers, above any prefetching, so
 * at the end of a step it is the number trained on, and holds for any number of workers. A
 * restarted program reads its data from the first epoch again, and gets nothing until it reaches
 * its position.
 */
public final class DataPositions {
  private static final Logger logger = LoggerFactory.getLogger(DataPositions.class);

  public final Splits splits;

  private final Options options;
  private final long seed;
  private final int rank;
  private final Seats seats;
  private final List<Cursor> cursors = new ArrayList<>();
  private final Map<Dataset, Cursor> byDataset = new WeakHashMap<>();
  private int cursorsInUse;
  private Cursor latest;
  private boolean started;
  private boolean behindTheRun;

  public DataPositions(Options options) {
    this.options = options;
    splits = new Splits(options);
    seed = options.spec.getSeed();
    rank = options.cluster.getRank();
    seats = new Seats(options.spec.getCluster());
  }

  /** Takes what a trainer has started from. A later one goes on with the same program. */
  public synchronized void start(RunReport report, BiConsumer<String, byte[]> attach) {
    behindTheRun = !started && report.getRun().getStep() > 0;
    started = true;
    splits.start(report, attach);
  }

  /** Whether the program has started afresh, and its run at a later step. */
  public synchronized boolean isBehindTheRun() {
    return behindTheRun;
  }

  /**
   * Takes saved positions. {@code rewindRandom} runs when the latest of them is reached. Unless
   * told to {@code goBack}, a later trainer keeps the positions that the one before has reached.
   */
  public synchronized void restore(RunReport report, Runnable rewindRandom, boolean goBack) {
    RunState state = report.getRun();
    // One that joins late deals its first step as the others have already.
    seats.note(
        report.getJoinedLate() && state.getDataCount() > 0
            ? state.getData(0).getAbsentList()
            : report.getAbsentList(),
        true);
    if (cursors.isEmpty() || goBack) {
      cursors.forEach(each -> each.take(DataPosition.getDefaultInstance()));
      for (int i = 0; i < state.getDataCount(); i++) {
        if (i == cursors.size()) {
          cursors.add(new Cursor());
        }
        cursors.get(i).take(withDealt(state.getData(i), state.getExchange().getWorkers()));
        latest = state.getData(i).getLatest() ? cursors.get(i) : latest;
      }
    }
    if (latest != null) {
      latest.onArrival = rewindRandom;
    }
  }

  /** Returns where the step that is about to be made began, for a worker that joins at it. */
  public synchronized RunState beginStep() {
    RunState.Builder state = RunState.newBuilder();
    for (Cursor each : cursors) {
      state
          .addDataBuilder()
          .mergeFrom(
              each.midEpoch && each.stepBegan != null ? each.stepBegan : each.position.build())
          .setLatest(each == latest)
          .addAllAbsent(seats.unseated())
          .putAllHeld(each.midEpoch ? each.unsent : Map.of());
      each.stepBegan = null;
    }
    return state.build();
  }

  /** Deals again what the step has lacked, if a worker was missing from it. */
  public synchronized void afterStep(RunReport report) {
    if (report.getHasMet()) {
      seats.note(report.getAbsentList(), seats.synchronous);
    }
    // With local steps, what a worker has trained on since the last exchange is lost with it.
    followSeats(report.getHasMet() || !options.hasCopies());
  }

  /** Takes the report of a barrier, an all-reduce or a broadcast. */
  public synchronized void afterMeeting(RunReport report) {
    if (report.getHasMet()) {
      boolean betweenEpochs = latest == null || !latest.midEpoch;
      seats.note(report.getAbsentList(), betweenEpochs);
      if (betweenEpochs) {
        followSeats(true);
      }
    }
  }

  /** Returns a dealer for data that is not trained on, and so has no position and no repeats. */
  public synchronized Dealer newValidationDealer() {
    return new Dealer(rank, false, seats.seated, 0, List.of());
  }

  /** Returns the ranks that were there at the last step or meeting. */
  public synchronized List<Integer> present() {
    return seats.present;
  }

  /** Whether a restarted program has yet to pass over some of the data that it has trained on. */
  public synchronized boolean isOnItsWayBack() {
    return cursors.stream().anyMatch(Cursor::isBehind);
  }

  public synchronized boolean isMidEpoch() {
    return cursors.stream().anyMatch(each -> each.midEpoch);
  }

  /** Says that any epoch under way was cut short on purpose. */
  public synchronized void closeEpochs() {
    cursors.forEach(each -> each.midEpoch = false);
  }

  /** Returns a hash of the data that the last batch came from, and of its order, or 0. */
  public synchronized int fingerprint() {
    if (latest == null || options.allowDataChange) {
      return 0;
    }
    DataPosition.Builder position = latest.position;
    boolean sampled = position.getFirstBatchRecords() > 0;
    return 31 * position.getContentFingerprint()
        + (sampled ? position.getOrderFingerprint() : position.getLabelFingerprint());
  }

  /** Returns a number for the data set and the epoch that the last batch came from. */
  public synchronized long epochId() {
    return latest == null ? 0 : (long) latest.latestEpoch << Short.SIZE | latest.number;
  }

  public synchronized List<DataPosition> save() {
    return cursors.stream()
        .map(each -> each.position.setLatest(each == latest).build())
        .collect(Collectors.toList());
  }

  public synchronized boolean isUnused() {
    return cursorsInUse == 0;
  }

  /** Data sets take the saved positions in the order in which the program first reads them. */
  public synchronized Cursor cursorFor(Dataset dataset) {
    if (behindTheRun && cursors.isEmpty() && !options.ownDataPosition) {
      refuseUnlessAllowed(
          "this run goes on from steps that were made through neither Gradwire.fit nor"
              + " Gradwire.shard, so their place in the data is not known",
          "Find it from getStep, and say optOwnDataPosition(true). To go on from the first epoch,");
    }
    return byDataset.computeIfAbsent(
        dataset,
        key -> {
          if (cursorsInUse == cursors.size()) {
            cursors.add(new Cursor());
          }
          return cursors.get(cursorsInUse++);
        });
  }

  private void refuseUnlessAllowed(String problem, String cure) {
    if (!options.allowDataChange) {
      throw new GradwireException(problem + ". " + cure + " say optAllowDataChange(true).");
    }
    logger.warn("Training goes on, though {}.", problem);
  }

  private void followSeats(boolean settles) {
    for (Cursor each : cursors) {
      if (each.midEpoch) {
        each.followSeats(settles);
      }
    }
  }

  /** Completes a position that has only the number of batches that each worker had. */
  private static DataPosition withDealt(DataPosition position, int workers) {
    DataPosition.Builder complete = position.toBuilder().clearAbsent();
    for (int epoch = position.getDealtCount(); epoch < position.getBatchesCount(); epoch++) {
      complete.addDealt(position.getBatches(epoch) * Math.max(1, workers));
    }
    return complete.build();
  }

  /** The position in one data set. One thread at a time opens its epochs. */
  public final class Cursor {
    public final int number = cursors.size();

    private DataPosition saved = DataPosition.getDefaultInstance();
    private DataPosition.Builder position = saved.toBuilder();
    private Runnable onArrival = () -> {};
    private int nextEpoch;
    private int latestEpoch;
    private volatile boolean midEpoch;

    /** Of the epoch that was opened last. */
    private Dealer dealer;

    /** The position before the first batch since the last step, or null if there has been none. */
    private DataPosition stepBegan;

    /** As of the last step: the rank that had each batch which no exchange has followed. */
    private Map<Long, Integer> unsent = Map.of();

    private Cursor() {}

    /** Whether the workers have taken local steps of the last epoch since they last exchanged. */
    public boolean hasUnsentSteps() {
      return !unsent.isEmpty();
    }

    /** After a meeting at the end of an epoch: owes the local steps of whoever was missing. */
    public void makeUpForLosses() {
      edit(() -> followSeats(false));
    }

    private void followSeats(boolean settles) {
      dealer.reseat(seats.seated);
      if (settles) {
        dealer.settle();
      }
      unsent = dealer.held();
      position.clearOwed().addAllOwed(dealer.owed());
    }

    public int nextEpoch() {
      return nextEpoch;
    }

    /** Whether the epoch that was opened last had been finished before, and so was empty. */
    public boolean passedOver() {
      return nextEpoch < saved.getBatchesCount();
    }

    public void goBackTo(int epoch) {
      nextEpoch = epoch;
    }

    /** Returns a name for the next epoch that is the same after a restart. */
    public String nextEpochName() {
      return number + "/" + nextEpoch;
    }

    private boolean nextEpochIsFinished() {
      return nextEpoch < saved.getBatchesCount() - 1;
    }

    /** Asks whether the epoch has another batch. If not, it still lasts until the step is made. */
    public boolean hasMoreBeforeStep(Iterator<Batch> batches) {
      boolean hasMore = batches.hasNext();
      midEpoch = true;
      return hasMore;
    }

    /** Records that all of the last epoch's work is done, validation and listeners included. */
    public void finishEpoch() {
      edit(this::addEpoch);
    }

    public Iterator<Batch> openNextEpoch(
        Dataset dataset, NDManager manager, ExecutorService executor)
        throws IOException, TranslateException {
      int epoch = nextEpoch;
      EpochSource source = EpochSource.of(dataset, manager, executor, seed, number, epoch);
      if (epoch == 0) {
        checkContent(source);
      }
      nextEpoch++;
      if (passedOver()) {
        source.skip(saved.getDealt(epoch));
        if (!nextEpochIsFinished() && saved.getDealt(nextEpoch) == 0) {
          arrive(); // The checkpoint was taken as this epoch ended.
        }
        return Collections.emptyIterator();
      }

      boolean resuming = epoch == saved.getBatchesCount() - 1;
      Dealer opened = begin(epoch, resuming ? findPlace(source, epoch) : 0, resuming);
      Iterator<Batch> batches = source.open(opened);
      if (resuming) {
        arrive();
        if (source.transformsOnOtherThreads()) {
          logger.warn(
              "The data set's transforms run on prefetch threads. If any is random, this run cannot"
                  + " repeat the interrupted one exactly.");
        }
      }
      return new Watching<>(
          batches, batch -> edit(() -> advance(epoch, opened, source)), () -> midEpoch = false);
    }

    private Dealer begin(int epoch, long dealt, boolean resuming) {
      synchronized (DataPositions.this) {
        seats.warnOfEmptySeats();
        while (position.getBatchesCount() <= epoch) {
          addEpoch();
        }
        dealer =
            new Dealer(rank, true, seats.seated, dealt, resuming ? saved.getOwedList() : List.of());
        unsent = resuming ? saved.getHeldMap() : Map.of();
        dealer.hold(unsent);
        midEpoch = true;
        stepBegan = null;
        return dealer;
      }
    }

    private void addEpoch() {
      position.addBatches(0).addDealt(0).clearOwed().clearRecords();
    }

    private void advance(int epoch, Dealer moved, EpochSource source) {
      if (stepBegan == null) {
        stepBegan = position.build();
      }
      position
          .setBatches(epoch, position.getBatches(epoch) + 1)
          .setDealt(epoch, moved.dealt())
          .clearOwed()
          .addAllOwed(moved.owed());
      source.describe(position, moved.dealt());
      latestEpoch = epoch;
      latest = this;
      midEpoch = true;
    }

    private void take(DataPosition restored) {
      saved = restored;
      position = restored.toBuilder().clearHeld();
      midEpoch = false;
    }

    private boolean isBehind() {
      return nextEpochIsFinished()
          || nextEpoch == saved.getBatchesCount() - 1 && saved.getDealt(nextEpoch) > 0;
    }

    private void arrive() {
      onArrival.run();
      onArrival = () -> {};
    }

    private void checkContent(EpochSource source) throws IOException, TranslateException {
      int fingerprint = source.contentFingerprint();
      if (saved.getBatchesCount() > 0 && source.holdsOtherDataThan(saved, fingerprint)) {
        refuseUnlessAllowed(
            "the training data is not that of the checkpoint in " + options.checkpointFolder,
            "Give this run a folder of its own. To train those weights on this data, from its"
                + " first epoch,");
        edit(() -> take(DataPosition.getDefaultInstance()));
        arrive();
      }
      edit(() -> position.setContentFingerprint(fingerprint));
    }

    /** Returns the number of this epoch's batches that have been trained on. */
    private long findPlace(EpochSource source, int epoch) throws IOException, TranslateException {
      if (saved.getDealt(epoch) == 0) {
        return 0;
      }
      EpochSource.Place place = source.resume(saved, saved.getDealt(epoch));
      if (!place.sameOrder) {
        refuseUnlessAllowed(
            "the batches of this epoch are not those that it began with, so some records would be"
                + " repeated and others missed",
            "Keep the seed and the batch size, and shuffle with DJL's samplers or"
                + " RandomUtils.RANDOM. To go on regardless,");
      }
      return place.batches;
    }

    private void edit(Runnable change) {
      synchronized (DataPositions.this) {
        change.run();
      }
    }
  }
}
