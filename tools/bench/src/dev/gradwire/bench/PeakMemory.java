package dev.gradwire.bench;

import ai.djl.training.optimizer.Optimizer;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** Measures the peak resident memory of a short training, with each side in a JVM of its own. */
final class PeakMemory {
  private static final int RUNS = 3;
  private static final int BATCHES = 10;

  private PeakMemory() {}

  static List<Comparison> compare(Workload workload) throws IOException, InterruptedException {
    Comparison comparison = new Comparison("djl", "MiB");
    for (int i = 0; i < RUNS; i++) {
      comparison.ours.add(runChild(workload, true));
      comparison.theirs.add(runChild(workload, false));
    }
    return List.of(comparison);
  }

  /** The child. It takes a workload and whether to use Gradwire, and prints its peak. */
  public static void main(String[] args) throws IOException {
    try (Training training =
        new Training(
            Workload.valueOf(args[0]), Optimizer.adam().build(), Boolean.parseBoolean(args[1]))) {
      for (int i = 0; i < BATCHES; i++) {
        training.batch();
      }
    }
    System.out.println(Machine.peakMemory());
  }

  private static double runChild(Workload workload, boolean useGradwire)
      throws IOException, InterruptedException {
    Process child =
        new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Dorg.slf4j.simpleLogger.log.ai.djl=warn",
                "-cp",
                System.getProperty("java.class.path"),
                PeakMemory.class.getName(),
                workload.name(),
                Boolean.toString(useGradwire))
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
    try {
      if (!child.waitFor(5, TimeUnit.MINUTES) || child.exitValue() != 0) {
        throw new IOException("the JVM that measures memory failed or did not finish");
      }
      return Double.parseDouble(
          new String(child.getInputStream().readAllBytes(), StandardCharsets.UTF_8));
    } finally {
      child.destroyForcibly();
    }
  }
}
