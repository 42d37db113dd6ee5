package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

/**
 * Two workers race to 85% on Fashion-MNIST over a shaped link. Each side's method and rate are
 * chosen on one seed, and then timed on others.
 */
final class TimeToAccuracy {
  private static final List<String> RATES = List.of("0.001", "0.002", "0.004");
  private static final List<String> SPECS =
      List.of("topk:0.01,values=bf16", "int4;send=gradient", "int8");
  private static final List<String> HOOKS =
      List.of("plain", "fp16", "powersgd:2", "powersgd:4", "powersgd:8", "powersgd:16");
  private static final double TARGET = 0.85;
  private static final int TIMED_SEEDS = 3;
  private static final int SECONDS = 0;
  private static final int ACCURACY = 1;
  private static final int STEPS = 2;
  private static final int STEP_MILLIS = 3;

  private final Side ours = new Side(SPECS);
  private final Side dense = new Side(List.of("exact"));
  private final Side ddp = new Side(HOOKS);

  List<Comparison> run(int megabits, int delayMillis) throws IOException {
    try (ShapedLink link = new ShapedLink(megabits, delayMillis)) {
      Racer own = ours.fastestOn(link);
      Racer peer = ddp.fastestOn(link);
      Comparison race = new Comparison("ddp", "s");
      for (int seed = 1; seed <= TIMED_SEEDS; seed++) {
        race.ours.add(own.seconds(link, seed));
        race.theirs.add(peer.seconds(link, seed));
      }
      double uncompressed = dense.fastestOn(link).seconds(link, 1);
      return List.of(race, Comparison.once("dense", "s", race.ours.median(), uncompressed));
    }
  }

  /** The methods of one program, each at the rate with which it needs the fewest steps. */
  private static final class Side {
    private final List<String> methods;
    private final List<Racer> racers = new ArrayList<>();

    Side(List<String> methods) {
      this.methods = methods;
    }

    /** The steps do not depend on the link, so only a few of them are timed on it. */
    Racer fastestOn(ShapedLink link) throws IOException {
      if (racers.isEmpty()) {
        tune();
      }
      racers.forEach(each -> each.expectedMillis = Double.POSITIVE_INFINITY);
      pace(link, false);
      if (HOOKS.equals(methods)) {
        pace(link, true);
      }
      return racers.stream().min(Comparator.comparing(each -> each.expectedMillis)).orElseThrow();
    }

    private void pace(ShapedLink link, boolean jemalloc) throws IOException {
      try (Ranks job = link.start(command(methods.get(0), "pace", jemalloc))) {
        for (Racer each : racers) {
          double millis = each.steps * job.ask(each.method, each.rate, "0")[STEP_MILLIS];
          System.err.printf("%s should take %.1f s%n", each.method, millis / 1000);
          if (millis < each.expectedMillis) {
            each.expectedMillis = millis;
            each.jemalloc = jemalloc;
          }
        }
      }
    }

    private void tune() throws IOException {
      List<String> command = command(methods.get(0), "train", false);
      try (Ranks job = new Ranks(2, Ranks.LOOPBACK, rank -> command)) {
        for (String method : methods) {
          Racer best = null;
          for (String rate : RATES) {
            double[] answer = report(method, rate, job.ask(method, rate, "0"));
            if (answer[ACCURACY] >= TARGET && (best == null || answer[STEPS] < best.steps)) {
              best = new Racer(method, rate, answer[STEPS]);
            }
          }
          if (best != null) {
            racers.add(best);
          }
        }
      }
    }
  }

  private static final class Racer {
    final String method;
    final String rate;
    final double steps;
    double expectedMillis;
    boolean jemalloc;

    Racer(String method, String rate, double steps) {
      this.method = method;
      this.rate = rate;
      this.steps = steps;
    }

    double seconds(ShapedLink link, int seed) throws IOException {
      try (Ranks job = link.start(command(method, "train", jemalloc))) {
        double[] answer = report(method, rate, job.ask(method, rate, Integer.toString(seed)));
        if (answer[ACCURACY] < TARGET) {
          throw new IllegalStateException(method + " ended at " + answer[ACCURACY]);
        }
        return answer[SECONDS];
      }
    }
  }

  private static List<String> command(String method, String mode, boolean jemalloc)
      throws IOException {
    if (!HOOKS.contains(method)) {
      return ClusterSuite.inTheClear(mode, ClusterSuite.FASHION);
    }
    List<String> words = Machine.torch("training/ddp_worker.py", mode, ClusterSuite.FASHION);
    return jemalloc ? Machine.withJemalloc(words) : words;
  }

  private static double[] report(String method, String rate, double[] answer) {
    System.err.printf(
        "%s at the rate %s: %.1f%% after %.0f steps of %.1f ms%n",
        method, rate, 100 * answer[ACCURACY], answer[STEPS], answer[STEP_MILLIS]);
    return answer;
  }
}
