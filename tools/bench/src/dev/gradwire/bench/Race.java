package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Gradwire and several peers, each in a process that answers as {@link TrainingWorker} does. */
final class Race implements AutoCloseable {
  private static final int WARM_UP_ROUNDS = 4;
  private static final int ROUNDS = 11;

  private final Ranks ours;
  private final double loss;
  private final double tolerance;
  private final Map<Ranks, Comparison> peers = new LinkedHashMap<>();
  private Comparison memory;

  /** The peers' losses must be within {@code tolerance} of ours. */
  Race(List<String> command, double tolerance) throws IOException {
    ours = Ranks.alone(command);
    loss = ours.read()[0];
    this.tolerance = tolerance;
  }

  /** A name may come several times, and then its fastest counts. */
  void add(String name, List<String> command) throws IOException {
    add(name, command, tolerance);
  }

  /** The same for a peer that rounds more. */
  void add(String name, List<String> command, double ownTolerance) throws IOException {
    Ranks peer = Ranks.alone(command);
    peers.put(peer, new Comparison(name, "ms"));
    Agreement.check(loss, peer.read()[0], ownTolerance);
  }

  /** Has them all take turns, and returns the times. */
  List<Comparison> run() {
    for (int round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
      double[] own = ours.ask();
      memory = null;
      for (Map.Entry<Ranks, Comparison> peer : peers.entrySet()) {
        double[] other = peer.getKey().ask();
        if (round >= 0) {
          peer.getValue().ours.add(own[0]);
          peer.getValue().theirs.add(other[0]);
        }
        if (memory == null) {
          memory = Comparison.once(peer.getValue().peer, "MiB", own[1], other[1]);
        }
      }
    }
    Map<String, Comparison> fastest = new LinkedHashMap<>();
    Comparator<Comparison> byTime = Comparator.comparingDouble(each -> each.theirs.median());
    peers
        .values()
        .forEach(
            each -> fastest.merge(each.peer, each, (a, b) -> byTime.compare(a, b) <= 0 ? a : b));
    return new ArrayList<>(fastest.values());
  }

  /** After {@link #run}, compares the peak memory with that of the first peer. */
  Comparison memory() {
    return memory;
  }

  @Override
  public void close() {
    ours.close();
    peers.keySet().forEach(Ranks::close);
  }
}
