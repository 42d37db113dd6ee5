package dev.gradwire.internal.data;

import dev.gradwire.proto.ClusterSpec;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The workers among whom the data is dealt.
 *
 * <p>All must change their seats after the same round. In a synchronous job every step tells them
 * all the same. With staleness each hears of a loss at a step of its own, so only a meeting between
 * epochs counts.
 */
final class Seats {
  private static final Logger logger = LoggerFactory.getLogger(Seats.class);

  private final int workers;
  final boolean synchronous;

  /** The ranks, in rising order. */
  List<Integer> seated;

  /** Those that were there at the last step or meeting. */
  List<Integer> present;

  Seats(ClusterSpec cluster) {
    workers = cluster.getWorkers();
    synchronous = cluster.getStaleness() == 0;
    note(List.of(), true);
  }

  List<Integer> unseated() {
    return allBut(seated);
  }

  /**
   * Takes the ranks that are missing, and gives the seats to the rest if told to {@code reseat}.
   */
  void note(List<Integer> absent, boolean reseat) {
    present = allBut(absent);
    if (reseat) {
      seated = present;
    }
  }

  /** Call it as an epoch begins. */
  void warnOfEmptySeats() {
    if (!synchronous && !Set.copyOf(present).containsAll(seated)) {
      logger.warn(
          "The data is still dealt among the workers {}, though only {} are training. If the rest"
              + " were lost, this epoch lacks their share. With staleness, have a loop of your own"
              + " call Gradwire.barrier between epochs.",
          seated,
          present);
    }
  }

  private List<Integer> allBut(Collection<Integer> ranks) {
    Set<Integer> left = Set.copyOf(ranks);
    return IntStream.range(0, workers)
        .boxed()
        .filter(rank -> !left.contains(rank))
        .collect(Collectors.toUnmodifiableList());
  }
}
