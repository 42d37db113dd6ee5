package dev.gradwire.bench;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A training step of two workers with each codec, on links of several speeds, and its plot. */
final class BandwidthSweep {
  private static final List<Integer> MEGABITS = List.of(30, 100, 300, 1000, 3000, 10_000);
  private static final int STEP_MILLIS = 3;

  private final List<String> plot = new ArrayList<>(List.of(Machine.file("plot")));

  private BandwidthSweep() {}

  static List<Case> cases() {
    return List.of(new Case("cluster/bandwidth", () -> new BandwidthSweep().run()));
  }

  private List<Comparison> run() throws IOException, InterruptedException {
    List<Comparison> rows = new ArrayList<>();
    for (int megabits : MEGABITS) {
      // A fast link needs more steps, for their noise and their warming up.
      String steps = Integer.toString(Math.max(9, Math.min(61, megabits / 10)));
      try (ShapedLink link = new ShapedLink(megabits, 0);
          Ranks job = link.start(ClusterSuite.inTheClear("pace", ClusterSuite.FASHION, steps))) {
        double dense = measure(job, "exact", megabits);
        for (String spec : CodecSuite.SPECS) {
          rows.add(
              Comparison.once("dense", "ms", measure(job, spec, megabits), dense)
                  .within(megabits + "/" + CodecSuite.label(spec)));
        }
      }
    }
    Path file =
        Path.of(System.getenv().getOrDefault("BUILD_WORKING_DIRECTORY", ""), "bandwidth.svg");
    if (new ProcessBuilder(plot).inheritIO().redirectOutput(file.toFile()).start().waitFor() != 0) {
      throw new IOException("the plot could not be drawn");
    }
    System.err.println("The plot is " + file);
    return rows;
  }

  private double measure(Ranks job, String spec, int megabits) {
    double millis = job.ask(spec, "0.001", "0")[STEP_MILLIS];
    plot.addAll(List.of(spec, Integer.toString(megabits), Double.toString(millis)));
    return millis;
  }
}
