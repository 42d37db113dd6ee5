package dev.gradwire.bench;

import dev.gradwire.bench.TrainingWorker.Side;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A whole epoch of a real fine-tuning, and the accuracy that it ends with, for several seeds. */
final class EpochSuite {
  private static final String FORTUNES =
      System.getenv().getOrDefault("FORTUNES", "/usr/share/games/fortunes");
  private static final int SEEDS = 3;

  private EpochSuite() {}

  static List<Case> cases() {
    return List.of(
        new Case("epoch/minilm", EpochSuite::fineTune),
        new Case("epoch/finetune", FineTuneSuite::compare));
  }

  private static List<Comparison> fineTune() throws IOException {
    Path module = Files.createTempFile("gradwire-bench", ".pt");
    Path texts = Files.createTempFile("gradwire-bench", ".npz");
    try {
      String[] args = {FORTUNES, module.toString(), texts.toString()};
      try (Ranks tracer = Ranks.alone(Machine.torch("training/fortunes.py", args))) {
        tracer.read();
      }
      System.setProperty(Workload.MODULE, module.toString());
      return race(texts);
    } finally {
      Files.delete(module);
      Files.delete(texts);
    }
  }

  private static List<Comparison> race(Path texts) throws IOException {
    List<String> names = List.of("djl", "djl-huge", "mixed");
    List<Comparison> times = new ArrayList<>();
    List<Comparison> errors = new ArrayList<>();
    for (String name : names) {
      times.add(new Comparison(name, "s"));
      errors.add(new Comparison(name, "%").within("errors"));
    }
    for (int seed = 1; seed <= SEEDS; seed++) {
      double[] own = run("ours", EpochWorker.command(Side.FAST, false, texts, seed));
      for (int i = 0; i < names.size(); i++) {
        Side side = i < 2 ? Side.STOCK : Side.MIXED;
        double[] other = run(names.get(i), EpochWorker.command(side, i == 1, texts, seed));
        times.get(i).ours.add(own[0]);
        times.get(i).theirs.add(other[0]);
        errors.get(i).ours.add(own[1]);
        errors.get(i).theirs.add(other[1]);
      }
    }
    times.addAll(errors);
    return times;
  }

  private static double[] run(String name, List<String> command) throws IOException {
    try (Ranks worker = Ranks.alone(command)) {
      double[] answer = worker.read();
      System.err.printf("%s: %.1f s, %.1f%% wrong%n", name, answer[0], answer[1]);
      return answer;
    }
  }
}
