package dev.gradwire;

import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.function.Consumer;

/** Deals batches out among the workers in turn, as cards are dealt. */
final class Dealer {
  private final int rank;
  final int workers;
  private final boolean evenly;

  /**
   * If dealt {@code evenly}, a worker that the last round does not reach repeats its first batch.
   */
  Dealer(Cluster cluster, boolean evenly) {
    rank = cluster.getRank();
    workers = cluster.getWorldSize();
    this.evenly = evenly;
  }

  /** Returns this worker's items, and gives the others to {@code discard}. */
  <T> Iterator<T> deal(Iterator<T> all, Consumer<T> discard) {
    if (workers == 1) {
      return all;
    }
    return new Iterator<>() {
      private T mine;

      @Override
      public boolean hasNext() {
        if (mine == null) {
          mine = nextRound(all, discard);
        }
        return mine != null;
      }

      @Override
      public T next() {
        if (!hasNext()) {
          throw new NoSuchElementException();
        }
        T item = mine;
        mine = null;
        return item;
      }
    };
  }

  private <T> T nextRound(Iterator<T> all, Consumer<T> discard) {
    T kept = null;
    for (int seat = 0; seat < workers && all.hasNext(); seat++) {
      T item = all.next();
      boolean keep = seat == rank || (seat == 0 && evenly);
      T dropped = keep ? kept : item;
      if (dropped != null) {
        discard.accept(dropped);
      }
      kept = keep ? item : kept;
    }
    return kept;
  }
}
