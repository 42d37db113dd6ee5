package dev.gradwire.internal.data;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.translate.TranslateException;
import dev.gradwire.internal.djl.DataFields;
import dev.gradwire.proto.DataPosition;
import dev.gradwire.proto.DataPosition.Opening;
import java.io.IOException;
import java.util.Iterator;
import java.util.concurrent.ExecutorService;

/** An epoch of any data set. It skips batches by loading them, and goes back by starting again. */
final class StreamedEpoch extends EpochSource {
  private final Dataset dataset;
  private Iterator<Batch> stream;
  private long loaded;

  private int firstBatchHash;
  private Opening opening = Opening.getDefaultInstance();

  StreamedEpoch(Dataset dataset, NDManager manager, ExecutorService executor, long[] seeds) {
    super(manager, executor, seeds);
    this.dataset = dataset;
  }

  @Override
  int contentFingerprint() {
    return 0;
  }

  /** One that does not begin alike twice cannot be known by how it begins. */
  @Override
  boolean holdsOtherDataThan(DataPosition saved, int fingerprint)
      throws IOException, TranslateException {
    if (!saved.hasOpening()) {
      return false;
    }
    // To look apart would use up the first order of a data set that has a generator of its own.
    boolean readsOn = saved.getBatchesCount() == 1;
    if (readsOn) {
      loadUpTo(1);
    }
    Opening own = readsOn ? opening : peek();
    return !isAlike(own, saved.getOpening()) && isAlike(own, peek());
  }

  private static boolean isAlike(Opening one, Opening other) {
    return one.getRecords() == other.getRecords()
        ? one.getLabelFingerprint() == other.getLabelFingerprint()
        : one.getRecordFingerprint() == other.getRecordFingerprint();
  }

  /** The labels tell the order even where the data is augmented at random. */
  @Override
  Place resume(DataPosition saved, long dealt) throws IOException, TranslateException {
    loadUpTo(Math.max(1, saved.getOwedCount() > 0 ? saved.getOwed(0) : dealt));
    return new Place(
        dealt,
        firstBatchHash == saved.getOrderFingerprint()
            || opening.getLabelFingerprint() == saved.getLabelFingerprint());
  }

  @Override
  void describe(DataPosition.Builder position, long dealt) {
    position.setOrderFingerprint(firstBatchHash).setLabelFingerprint(opening.getLabelFingerprint());
    if (position.getBatchesCount() == 1) {
      position.setOpening(opening);
    }
  }

  private Opening peek() throws IOException, TranslateException {
    try (NDManager scope = manager.newSubManager()) {
      return new JavaRandom(seeds)
          .load(
              () -> {
                Iterator<Batch> batches = dataset.getData(scope, null).iterator();
                return batches.hasNext() ? openingOf(batches.next()) : Opening.getDefaultInstance();
              });
    }
  }

  private static Opening openingOf(Batch batch) {
    NDList labels = batch.getLabels();
    try (NDManager scope = batch.getManager().newSubManager()) {
      return Opening.newBuilder()
          .setRecords(batch.getSize())
          .setLabelFingerprint(hash(labels.isEmpty() ? batch.getData() : new NDList(), labels))
          .setRecordFingerprint(hash(firstRows(batch.getData(), scope), firstRows(labels, scope)))
          .build();
    }
  }

  private static NDList firstRows(NDList arrays, NDManager scope) {
    NDList rows = new NDList();
    for (NDArray each : arrays) {
      if (canHash(each) && !each.isScalar() && !each.isEmpty()) {
        rows.add(each.get(scope, new NDIndex(0)));
      }
    }
    return rows;
  }

  @Override
  void skip(long batches) {
    // Loading every earlier epoch again would cost too much. The fingerprint of the next one
    // shows whether the data set depended on them.
  }

  @Override
  Iterator<Batch> readHand(Dealer dealer) throws IOException, TranslateException {
    loadUpTo(dealer.next());
    Iterator<Batch> batches =
        new Watching<>(
            stream,
            batch -> {
              // DJL's iterator closes its batches at its end, when the dealer may still hold one.
              if (dealer.seats() > 1) {
                DataFields.adopt(batch.getManager(), manager);
              }
            });
    return dealer.deal(batches, Batch::close);
  }

  private void loadUpTo(long batches) throws IOException, TranslateException {
    if (stream == null || loaded > batches) {
      JavaRandom draws = new JavaRandom(seeds);
      loaded = 0;
      stream =
          new Watching<>(
              draws.around(draws.load(() -> dataset.getData(manager, executor).iterator())),
              batch -> {
                if (loaded++ == 0) {
                  firstBatchHash = hash(batch.getData(), batch.getLabels());
                  opening = openingOf(batch);
                }
              });
    }
    while (loaded < batches && stream.hasNext()) {
      stream.next().close();
    }
  }
}
