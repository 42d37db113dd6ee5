package dev.gradwire.internal.data;

import java.util.ArrayDeque;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.NavigableSet;
import java.util.NoSuchElementException;
import java.util.Queue;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Consumer;

/**
 * Deals one epoch's batches out among the workers in turn, as cards are dealt.
 *
 * <p>Batches are numbered in the epoch's order, and a round gives one to each seat. Every worker
 * has its own dealer. They agree without messages, since all are told of the same changes of seats
 * after the same round. What a lost worker held is owed, and is dealt before anything else.
 */
public final class Dealer {
  private final int rank;
  private final boolean evenly;
  private final NavigableSet<Long> owed;

  /** The rank that was given each batch since {@link #settle}. */
  private final NavigableMap<Long, Integer> held = new TreeMap<>();

  private List<Integer> seats;
  private long dealt;
  private Hand<?> hand;

  /**
   * Starts after {@code dealt} batches, of which some are {@code owed}. If it deals {@code evenly},
   * a worker that a round does not reach, or that has no seat, repeats the round's first batch.
   */
  Dealer(int rank, boolean evenly, List<Integer> seats, long dealt, Collection<Long> owed) {
    this.rank = rank;
    this.evenly = evenly;
    this.seats = seats;
    this.dealt = dealt;
    this.owed = new TreeSet<>(owed);
  }

  synchronized int seats() {
    return seats.size();
  }

  synchronized long dealt() {
    return dealt;
  }

  public synchronized List<Long> owed() {
    return List.copyOf(owed);
  }

  /** Returns the number of the batch that the next round starts with. */
  synchronized long next() {
    return owed.isEmpty() ? dealt : owed.first();
  }

  /** Returns the lowest number that any later round can have. */
  synchronized long oldestNeeded() {
    return held.isEmpty() ? next() : Math.min(next(), held.firstKey());
  }

  /** Deals among these ranks from now on, and owes what any other holds. */
  public synchronized void reseat(List<Integer> present) {
    if (present.equals(seats)) {
      return;
    }
    seats = present;
    hand = null;
    Set<Integer> ranks = Set.copyOf(present);
    held.forEach(
        (number, holder) -> {
          if (!ranks.contains(holder)) {
            owed.add(number);
          }
        });
    held.keySet().removeAll(owed);
  }

  synchronized Map<Long, Integer> held() {
    return Map.copyOf(held);
  }

  /** For a worker that joins late: takes what the others' dealers say is held. */
  synchronized void hold(Map<Long, Integer> holders) {
    held.putAll(holders);
  }

  /** Records that the workers have used all that they hold. */
  synchronized void settle() {
    held.clear();
  }

  /** Whether the last result of {@link #deal} is still right. A change of seats ends it. */
  synchronized boolean isDealing() {
    return hand != null;
  }

  /**
   * Takes every item from {@link #next} on. Returns this worker's, and gives the others to {@code
   * discard}. The result may be read ahead, since only {@link #handOver} moves the dealer.
   */
  synchronized <T> Iterator<T> deal(Iterator<T> items, Consumer<T> discard) {
    Hand<T> mine = new Hand<>(items, discard);
    hand = mine;
    return mine;
  }

  /** Records the oldest round that was read ahead, if any, and returns whether there was one. */
  synchronized boolean handOver() {
    Integer size = hand == null ? null : hand.roundSizes.poll();
    if (size == null) {
      return false;
    }
    for (int holder : seats.subList(0, size)) {
      held.put(owed.isEmpty() ? dealt++ : owed.pollFirst(), holder);
    }
    return true;
  }

  /** This worker's items, for as long as the seats stay as they are. */
  private final class Hand<T> implements Iterator<T> {
    final Queue<Integer> roundSizes = new ArrayDeque<>();

    private final Iterator<T> items;
    private final Consumer<T> discard;
    private final int ownSeat = seats.indexOf(rank);
    private final int roundSize = seats.size();
    private final long firstNew = dealt;
    private final Set<Long> owedAtFirst = Set.copyOf(owed);
    private long number = Dealer.this.next();
    private T mine;

    Hand(Iterator<T> items, Consumer<T> discard) {
      this.items = items;
      this.discard = discard;
    }

    @Override
    public boolean hasNext() {
      if (evenly) {
        return findUndealt();
      }
      while (mine == null && findUndealt()) {
        mine = nextRound();
      }
      return mine != null;
    }

    @Override
    public T next() {
      if (!hasNext()) {
        throw new NoSuchElementException();
      }
      T item = evenly ? nextRound() : mine;
      mine = null;
      return item;
    }

    private boolean findUndealt() {
      for (; number < firstNew && !owedAtFirst.contains(number) && items.hasNext(); number++) {
        discard.accept(items.next());
      }
      return items.hasNext();
    }

    /** There must be at least one item. */
    private T nextRound() {
      T kept = null;
      int seat = 0;
      do {
        T item = items.next();
        number++;
        boolean keep = seat == ownSeat || (seat == 0 && evenly);
        T dropped = keep ? kept : item;
        if (dropped != null) {
          discard.accept(dropped);
        }
        kept = keep ? item : kept;
      } while (++seat < roundSize && findUndealt());
      synchronized (Dealer.this) {
        roundSizes.add(seat);
      }
      return kept;
    }
  }
}
