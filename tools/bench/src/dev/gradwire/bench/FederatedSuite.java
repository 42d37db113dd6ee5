package dev.gradwire.bench;

import java.io.IOException;
import java.util.List;

/** The federated server. federated_worker.cc and crowd_worker.cc say what each process answers. */
final class FederatedSuite {
  private static final String WORKER = Machine.file("training/federated_worker");
  private static final String CROWD = Machine.file("training/crowd_worker");
  private static final double MODEL_MIB = 40;
  private static final int TURNS = 5;

  private FederatedSuite() {}

  static List<Case> cases() {
    String mixed = "rates {rate: 1} rates {rate: 0.25 share: 4} ";
    return List.of(
        new Case("federated/aggregate", FederatedSuite::aggregate),
        new Case("federated/secure/16", () -> secure("16")),
        new Case("federated/secure/32", () -> secure("32")),
        new Case("federated/crowd/plain", () -> crowd("")),
        new Case("federated/crowd/secure", () -> crowd("secure_aggregation {}")),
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

  private static List<Comparison> secure(String neighbours) throws IOException {
    Comparison time = new Comparison("flower", "ms");
    Comparison up = new Comparison("flower", "MB").within("up");
    Comparison both = new Comparison("flower", "MB").within("both-ways");
    try (Ranks ours = Ranks.alone(CROWD, "secure", neighbours);
        Ranks theirs =
            Ranks.alone(
                Machine.python("flower"),
                Machine.file("training/flower_secure_worker.py"),
                neighbours)) {
      Agreement.check(ours.ask()[1], theirs.ask()[1]);
      for (int turn = 0; turn < TURNS; turn++) {
        double[] our = ours.ask();
        double[] their = theirs.ask();
        time.add(our[0], their[0]);
        up.add(our[2] / 1e6, their[2] / 1e6);
        both.add((our[2] + our[3]) / 1e6, (their[2] + their[3]) / 1e6);
      }
    }
    return List.of(time, up, both);
  }

  /** The server of 1,000 clients, beside that of 100. */
  private static List<Comparison> crowd(String settings) throws IOException {
    Comparison time = new Comparison("hundred", "ms").within("cpu");
    Comparison resident = new Comparison("hundred", "MiB").within("resident");
    Comparison own = new Comparison("hundred", "MiB").within("private");
    for (int turn = 0; turn < TURNS; turn++) {
      double[] many = serve(CROWD, "clients", 1000, settings);
      double[] few = serve(CROWD, "clients", 100, settings);
      time.add(many[0], few[0]);
      resident.add(many[2], few[2]);
      own.add(many[3], few[3]);
    }
    return List.of(time, resident, own);
  }

  /** A thousand draws of 50 from 342,477, beside as many from 1,000. */
  private static List<Comparison> draw() throws IOException {
    try (Ranks many = Ranks.alone(WORKER, "draw", "342477");
        Ranks few = Ranks.alone(WORKER, "draw", "1000")) {
      return List.of(many.against("few", few));
    }
  }

  private static List<Comparison> memory(int clients, String settings) throws IOException {
    return List.of(
        Comparison.once("model", "MiB", serve(WORKER, "upload", clients, settings)[0], MODEL_MIB));
  }

  /** Runs a server and a process that is all its clients, and returns the server's answer. */
  private static double[] serve(String worker, String role, int clients, String settings)
      throws IOException {
    List<List<String>> commands =
        List.of(
            List.of(worker, "serve", "clients: " + clients + " " + settings),
            List.of(worker, role, Integer.toString(clients)));
    try (Ranks job = new Ranks(2, Ranks.LOOPBACK, commands::get)) {
      double[] answer = job.read();
      if (answer[1] != clients) {
        throw new IllegalStateException("the server accepted " + answer[1] + " replies");
      }
      return answer;
    }
  }
}
