package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Jobs of several processes over TCP. cluster_worker.cc says what each answers. */
final class ClusterSuite {
  static final String FASHION =
      System.getenv().getOrDefault("FASHION_MNIST", "/usr/share/datasets/fashion-mnist");
  private static final String WORKER = Machine.file("training/cluster_worker");
  private static final double MIB = 1 << 20;
  private static final double MODEL_MIB = 64;
  private static final double HUGE_MIB = 191;
  private static final double TOPK_MIB = MODEL_MIB * 0.01 * (32 + 8.1) / 32;

  private ClusterSuite() {}

  static List<Case> cases() {
    List<Case> cases = new ArrayList<>();
    cases.add(new Case("cluster/dense", ClusterSuite::denseStep));
    cases.add(new Case("cluster/dense-java", ClusterSuite::denseStepInJava));
    cases.add(new Case("cluster/memory", ClusterSuite::memory));
    for (String spec : List.of("exact", "topk:0.01")) {
      cases.add(new Case("cluster/tls/" + spec, () -> encryptedStep(spec)));
    }
    for (int workers : new int[] {2, 4, 8}) {
      cases.add(new Case("cluster/size/dense/" + workers, () -> sizes(workers, false)));
      cases.add(new Case("cluster/size/topk/" + workers, () -> sizes(workers, true)));
    }
    for (int workers : new int[] {4, 8}) {
      cases.add(new Case("cluster/workers/" + workers, () -> besideTwo(workers)));
    }
    cases.addAll(SimulatedCluster.cases());
    cases.addAll(TimeToAccuracy.cases());
    cases.add(new Case("cluster/overlap", OverlapCase::run));
    cases.addAll(BandwidthSweep.cases());
    return cases;
  }

  private static List<Comparison> denseStep() throws IOException {
    List<Comparison> rows = new ArrayList<>();
    for (String peer : List.of("gloo", "zero")) {
      List<String> gloo = Machine.torch("training/gloo_worker.py", peer);
      Comparison glibc = besideGloo(peer, gloo);
      Comparison jemalloc = besideGloo(peer, Machine.withJemalloc(gloo));
      rows.add(glibc.ratio() <= jemalloc.ratio() ? glibc : jemalloc);
    }
    return rows;
  }

  private static Comparison besideGloo(String peer, List<String> command) throws IOException {
    try (Ranks ours = stepping(2, "exact");
        Ranks theirs = new Ranks(2, Ranks.LOOPBACK, rank -> command)) {
      return ours.against(peer, theirs);
    }
  }

  private static List<Comparison> denseStepInJava() throws IOException {
    try (Ranks ours = new Ranks(2, Ranks.LOOPBACK, rank -> ClusterWorker.command("steps"));
        Ranks theirs = stepping(2, "exact")) {
      return List.of(ours.against("cpp", theirs));
    }
  }

  private static List<Comparison> memory() throws IOException {
    try (Ranks job = new Ranks(2, Ranks.LOOPBACK, rank -> ClusterWorker.command("memory"))) {
      double[] answer = job.read();
      return List.of(
          Comparison.once("model", "MiB", answer[0], HUGE_MIB).within("empty"),
          Comparison.once("model", "MiB", answer[1], HUGE_MIB).within("training"),
          Comparison.once("model", "MiB", answer[2], HUGE_MIB).within("closing"));
    }
  }

  private static List<Comparison> encryptedStep(String spec) throws IOException {
    try (Ranks encrypted = new Ranks(2, Ranks.LOOPBACK, rank -> List.of(WORKER, "steps", spec));
        Ranks clear = stepping(2, spec)) {
      return List.of(encrypted.against("clear", clear));
    }
  }

  /** On one machine, N workers have N / 2 times the gradients of two to move and to add. */
  private static List<Comparison> besideTwo(int workers) throws IOException {
    try (Ranks many = stepping(workers, "exact");
        Ranks two = stepping(2, "exact")) {
      return List.of(
          Comparison.inTurns(
              "two", times -> times.add(many.ask()[0]), times -> times.add(two.ask()[0])));
    }
  }

  /** A step's costs beside the formulas of docs/performance.md. Top-k sends the change. */
  private static List<Comparison> sizes(int workers, boolean topK) throws IOException {
    double mebibytes = topK ? TOPK_MIB : MODEL_MIB;
    int votes = topK ? 2 : 1;
    int copies = topK ? 2 : 3;
    try (Ranks job = stepping(workers, topK ? "topk:0.01" : "exact")) {
      job.ask();
      job.ask();
      double[] answer = job.ask();
      double messages = 2 * votes + 2 * workers * (1 + Math.ceil(mebibytes / workers));
      return List.of(
          Comparison.once("formula", "MiB", answer[2] / MIB, 2 * mebibytes).within("bytes"),
          Comparison.once("formula", "", answer[4], messages).within("messages"),
          Comparison.once("formula", "MiB", answer[3] / MIB, copies * MODEL_MIB / workers)
              .within("shard"));
    }
  }

  /**
   * The command of a worker with no TLS, as under {@code gradwire launch}. The peers have none
   * either.
   */
  static List<String> inTheClear(String... arguments) {
    List<String> command = new ArrayList<>(List.of("env", "GRADWIRE_INSECURE=true", WORKER));
    command.addAll(List.of(arguments));
    return command;
  }

  private static Ranks stepping(int workers, String spec) throws IOException {
    return new Ranks(workers, Ranks.LOOPBACK, rank -> inTheClear("steps", spec));
  }
}
