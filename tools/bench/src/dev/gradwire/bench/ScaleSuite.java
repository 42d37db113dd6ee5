package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** How the cost grows. Each peer is Gradwire itself, with less to do or more to do it with. */
final class ScaleSuite {
  private ScaleSuite() {}

  static List<Case> cases() {
    List<Case> cases = new ArrayList<>();
    for (String work : List.of("adam", "adam-topk", "topk", "qsgd")) {
      cases.add(inWorker("scale/parameters/" + work, "tenth", work + " size=167772160", work));
      cases.add(inWorker("scale/one-thread/" + work, "all", work + " threads=1", work));
      cases.add(inWorker("scale/avx2/" + work, "widest", work + " avx2=1", work));
    }
    for (String work : List.of("adam", "adam-topk")) {
      String tensors = work + " size=1024 tensors=";
      cases.add(inWorker("scale/tensors/" + work, "tenth", tensors + 10_000, tensors + 1000));
    }
    cases.add(new Case("scale/tensors/trainer", ScaleSuite::trainers));
    return cases;
  }

  /** kernel_worker.cc says how the two sides are described. */
  static Case inWorker(String name, String peer, String ours, String theirs) {
    return new Case(
        name,
        () -> {
          try (Ranks worker = Ranks.alone(Machine.file("kernel_worker"), ours, theirs)) {
            return List.of(worker.bothSides(peer));
          }
        });
  }

  private static List<Comparison> trainers() throws IOException {
    try (Training many = new Training(Workload.TENSORS_10000, StepSuite.adam(), true);
        Training few = new Training(Workload.TENSORS_1000, StepSuite.adam(), true)) {
      return List.of(Comparison.inTurns("tenth", many::timeStep, few::timeStep));
    }
  }
}
