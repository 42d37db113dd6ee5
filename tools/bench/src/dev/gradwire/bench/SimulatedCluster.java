package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * A step of many workers under cc/sim, beside one of eight, with four dedicated servers.
 * simulated_worker.cc says what its answers are.
 */
final class SimulatedCluster {
  private static final int RUNS = 5;
  private static final List<String> COUNTS =
      List.of("messages-out", "messages-in", "bytes-out", "bytes-in");

  private SimulatedCluster() {}

  static List<Case> cases() {
    return List.of(
        new Case("cluster/simulated/64", () -> besideEight(64, 0)),
        new Case("cluster/simulated/1024", () -> besideEight(1024, 0)),
        new Case("cluster/simulated/stale/64", () -> besideEight(64, 2)));
  }

  private static List<Comparison> besideEight(int workers, int staleness) throws IOException {
    List<Comparison> rows = new ArrayList<>();
    for (String side : List.of("worker", "coordinator")) {
      COUNTS.forEach(count -> rows.add(new Comparison("eight", "").within(side + "/" + count)));
    }
    rows.add(new Comparison("eight", "ms").within("coordinator/time"));
    try (Ranks many = job(workers, staleness);
        Ranks eight = job(8, staleness)) {
      for (int run = 0; run < RUNS; run++) {
        double[] ours = many.ask();
        double[] theirs = eight.ask();
        for (int i = 0; i < rows.size(); i++) {
          rows.get(i).ours.add(ours[i]);
          rows.get(i).theirs.add(theirs[i]);
        }
      }
    }
    return rows;
  }

  private static Ranks job(int workers, int staleness) throws IOException {
    return Ranks.alone(
        Machine.file("simulated_worker"), Integer.toString(workers), Integer.toString(staleness));
  }
}
