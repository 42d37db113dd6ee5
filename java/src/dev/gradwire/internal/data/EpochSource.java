package dev.gradwire.internal.data;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.SparseFormat;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.translate.TranslateException;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.djl.DataFields;
import dev.gradwire.proto.DataPosition;
import java.io.IOException;
import java.util.Iterator;
import java.util.concurrent.ExecutorService;
import java.util.stream.Stream;
import java.util.zip.CRC32C;

/**
 * One epoch of a data set, in an order that a seed decides, from which a worker reads its share.
 */
public abstract class EpochSource {
  final NDManager manager;
  final ExecutorService executor;

  /** The run's, and then any that make this epoch's order its own. */
  final long[] seeds;

  EpochSource(NDManager manager, ExecutorService executor, long[] seeds) {
    this.manager = manager;
    this.executor = executor;
    this.seeds = seeds.clone();
  }

  /** Returns the source that skips batches most cheaply for this data set. */
  public static EpochSource of(
      Dataset dataset, NDManager manager, ExecutorService executor, long... seeds) {
    return dataset instanceof RandomAccessDataset && DataFields.usesItsSampler(dataset)
        ? new SampledEpoch((RandomAccessDataset) dataset, manager, executor, seeds)
        : new StreamedEpoch(dataset, manager, executor, seeds);
  }

  /** Returns a hash of the data that does not depend on its order, or 0. */
  abstract int contentFingerprint() throws IOException, TranslateException;

  /**
   * Of the first epoch: whether it is evident that {@code saved} is a position in other data.
   * {@code fingerprint} is its own {@link #contentFingerprint}.
   */
  abstract boolean holdsOtherDataThan(DataPosition saved, int fingerprint)
      throws IOException, TranslateException;

  /** Goes to a position in the middle of this epoch, at which so many batches had been dealt. */
  abstract Place resume(DataPosition saved, long dealt) throws IOException, TranslateException;

  /** Records what {@link #resume} needs, once so many batches have been dealt. */
  abstract void describe(DataPosition.Builder position, long dealt);

  /** Passes over an epoch of which this many batches were dealt. */
  abstract void skip(long batches) throws IOException, TranslateException;

  /** Returns the rest of this worker's batches under the dealer's present seats. */
  abstract Iterator<Batch> readHand(Dealer dealer) throws IOException, TranslateException;

  /**
   * Skips to where the dealer is, and returns this worker's batches, each of which moves it on. The
   * result follows any change of seats, and so can have more after it has ended.
   */
  public final Iterator<Batch> open(Dealer dealer) throws IOException, TranslateException {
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
  public static <T> T unchecked(JavaRandom.Loading<T> loading) {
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

  static boolean canHash(NDArray array) {
    return array.getDataType() != DataType.STRING && array.getSparseFormat() == SparseFormat.DENSE;
  }

  static int hash(NDList data, NDList labels) {
    CRC32C crc = new CRC32C();
    Stream.concat(data.stream(), labels.stream())
        .filter(EpochSource::canHash)
        .forEach(array -> crc.update(array.toByteArray()));
    return (int) crc.getValue();
  }

  /** Where a resumed epoch stands. */
  static final class Place {
    /** The number that have been dealt, in this run's batch size. */
    final long batches;

    /** Whether they held the records that the checkpoint has trained on. */
    final boolean sameOrder;

    Place(long batches, boolean sameOrder) {
      this.batches = batches;
      this.sameOrder = sameOrder;
    }
  }
}
