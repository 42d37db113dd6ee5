package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Jobs of several processes over TCP. cluster_worker.cc says what each answers. */
final class ClusterSuite {
  static final String FASHION =
      System.getenv().getOrDefault("FASHION_MNIST", "/usr/share/datasets/fashion-mnist");
  static final String WORKER = Machine.file("training/cluster_worker");
  private static final double MIB = 1 << 20;
  private static final double MODEL_MIB = 64;

  private ClusterSuite() {}

  static List<Case> cases() {
    List<Case> cases = new ArrayList<>();
    cases.add(new Case("cluster/dense", ClusterSuite::denseStep));
    for (int workers : new int[] {2, 4, 8}) {
      cases.add(new Case("cluster/size/" + workers, () -> sizes(workers)));
    }
    for (int workers : new int[] {4, 8}) {
      cases.add(new Case("cluster/workers/" + workers, () -> besideTwo(workers)));
    }
    TimeToAccuracy race = new TimeToAccuracy();
    cases.add(new Case("cluster/100mbit", () -> race.run(100)));
    cases.add(new Case("cluster/1gbit", () -> race.run(1000)));
    cases.addAll(BandwidthSweep.cases());
    return cases;
  }

  private static List<Comparison> denseStep() throws IOException {
    List<String> gloo = List.of(Machine.python("torch"), Machine.file("training/gloo_worker.py"));
    try (Ranks ours = new Ranks(2, Ranks.LOOPBACK, rank -> List.of(WORKER, "steps"));
        Ranks theirs = new Ranks(2, Ranks.LOOPBACK, rank -> gloo)) {
      return List.of(ours.against("gloo", theirs));
    }
  }

  /** On one machine, N workers have N / 2 times the gradients of two to move and to add. */
  private static List<Comparison> besideTwo(int workers) throws IOException {
    try (Ranks many = new Ranks(workers, Ranks.LOOPBACK, rank -> List.of(WORKER, "steps"));
        Ranks two = new Ranks(2, Ranks.LOOPBACK, rank -> List.of(WORKER, "steps"))) {
      return List.of(
          Comparison.inTurns(
              "two", times -> times.add(many.ask()[0]), times -> times.add(two.ask()[0])));
    }
  }

  /** A worker's bytes beside the model both ways, and a shard's beside all weights and moments. */
  private static List<Comparison> sizes(int workers) throws IOException {
    try (Ranks job = new Ranks(workers, Ranks.LOOPBACK, rank -> List.of(WORKER, "steps"))) {
      job.ask();
      job.ask();
      double[] answer = job.ask();
      return List.of(
          Comparison.once("bytes", "MiB", answer[2] / MIB, 2 * MODEL_MIB),
          Comparison.once("shard", "MiB", answer[3] / MIB, 3 * MODEL_MIB));
    }
  }
}
