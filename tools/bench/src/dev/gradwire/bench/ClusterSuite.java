package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.IntFunction;

/** Jobs of several processes over TCP. cluster_worker.cc says what each answers. */
final class ClusterSuite {
  private static final String WORKER = Machine.file("training/cluster_worker");
  private static final double MIB = 1 << 20;
  private static final double MODEL_MIB = 64;
  private static final String FASHION =
      System.getenv().getOrDefault("FASHION_MNIST", "/usr/share/datasets/fashion-mnist");
  private static final List<String> RATES = List.of("0.001", "0.002", "0.004");

  private ClusterSuite() {}

  static List<Case> cases() {
    List<Case> cases = new ArrayList<>();
    cases.add(new Case("cluster/dense", ClusterSuite::denseStep));
    for (int workers : new int[] {2, 4, 8}) {
      cases.add(new Case("cluster/size/" + workers, () -> sizes(workers)));
    }
    cases.add(new Case("cluster/100mbit", () -> timeToAccuracy(100)));
    return cases;
  }

  private static List<Comparison> denseStep() throws IOException {
    List<String> gloo = List.of(Machine.python("torch"), Machine.file("training/gloo_worker.py"));
    try (Ranks ours = new Ranks(2, Ranks.LOOPBACK, rank -> List.of(WORKER, "steps"));
        Ranks theirs = new Ranks(2, Ranks.LOOPBACK, rank -> gloo)) {
      return List.of(ours.against("gloo", theirs));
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

  private static List<Comparison> timeToAccuracy(int megabits) throws IOException {
    List<String> compressed = atItsBestRate("topk:0.01,values=bf16");
    List<String> dense = atItsBestRate("exact");
    try (ShapedLink link = new ShapedLink(megabits)) {
      double[] ours = train(ShapedLink.FIRST_HOST, rank -> link.at(rank, compressed));
      double[] theirs = train(ShapedLink.FIRST_HOST, rank -> link.at(rank, dense));
      if (Math.min(ours[1], theirs[1]) < 0.85) {
        throw new IllegalStateException("the accuracies are " + ours[1] + " and " + theirs[1]);
      }
      return List.of(Comparison.once("dense", "s", ours[0], theirs[0]));
    }
  }

  /** The steps to the target do not depend on the link, so they are counted on loopback. */
  private static List<String> atItsBestRate(String spec) throws IOException {
    List<String> best = null;
    double fewest = Double.POSITIVE_INFINITY;
    for (String rate : RATES) {
      List<String> command = List.of(WORKER, "train", FASHION, spec, rate);
      double[] answer = train(Ranks.LOOPBACK, rank -> command);
      System.err.printf(
          "%s at the rate %s: %.1f%% after %.0f steps%n", spec, rate, 100 * answer[1], answer[2]);
      if (best == null || answer[2] < fewest && answer[1] >= 0.85) {
        fewest = answer[1] >= 0.85 ? answer[2] : fewest;
        best = command;
      }
    }
    return best;
  }

  private static double[] train(String host, IntFunction<List<String>> command) throws IOException {
    try (Ranks job = new Ranks(2, host, command)) {
      return job.read();
    }
  }
}
