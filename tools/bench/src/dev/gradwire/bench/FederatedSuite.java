package dev.gradwire.bench;

import java.io.IOException;
import java.util.List;

/** The federated server. federated_worker.cc says what each of its processes answers. */
final class FederatedSuite {
  private static final String WORKER = Machine.file("training/federated_worker");
  private static final double MODEL_MIB = 40;

  private FederatedSuite() {}

  static List<Case> cases() {
    String mixed = "rates {rate: 1} rates {rate: 0.25 share: 4} ";
    return List.of(
        new Case("federated/aggregate", FederatedSuite::aggregate),
        new Case("federated/draw", FederatedSuite::draw),
        new Case("federated/memory/50-full", () -> memory(50, "")),
        new Case("federated/memory/50-random", () -> memory(50, mixed + "scheme: RANDOM")),
        new Case("federated/memory/500-rolling", () -> memory(500, mixed)),
        new Case("federated/memory/500-fedadam", () -> memory(500, "optimizer: FEDADAM")));
  }

  private static List<Comparison> aggregate() throws IOException {
    try (Ranks ours = Ranks.alone(WORKER, "aggregate");
        Ranks theirs =
            Ranks.alone(Machine.python("flower"), Machine.file("training/flower_worker.py"))) {
      return List.of(ours.against("flower", theirs));
    }
  }

  /** A thousand draws of 50 from 342,477, beside as many from 1,000. */
  private static List<Comparison> draw() throws IOException {
    try (Ranks many = Ranks.alone(WORKER, "draw", "342477");
        Ranks few = Ranks.alone(WORKER, "draw", "1000")) {
      return List.of(many.against("few", few));
    }
  }

  private static List<Comparison> memory(int clients, String settings) throws IOException {
    List<List<String>> commands =
        List.of(
            List.of(WORKER, "serve", "clients: " + clients + " " + settings),
            List.of(WORKER, "upload", Integer.toString(clients)));
    try (Ranks job = new Ranks(2, Ranks.LOOPBACK, commands::get)) {
      double[] answer = job.read();
      if (answer[1] != clients) {
        throw new IllegalStateException("the server accepted " + answer[1] + " replies");
      }
      return List.of(Comparison.once("model", "MiB", answer[0], MODEL_MIB));
    }
  }
}
