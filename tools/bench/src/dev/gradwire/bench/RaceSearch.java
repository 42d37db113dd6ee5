package dev.gradwire.bench;

import dev.gradwire.bench.RaceSettings.Link;
import dev.gradwire.bench.RaceSettings.Side;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;

/**
 * Finds each side's best method and rate for each link, on a seed that no race uses. The steps do
 * not depend on the link, so they are counted on loopback.
 */
@Command(
    name = "search",
    description = "Prints the best settings for the races, as races.tsv has them.")
final class RaceSearch implements Callable<Integer> {
  private static final List<String> RATES = List.of("0.001", "0.002");
  private static final int SEEDS = 3;
  // So many are timed of a method that exchanges in every step.
  private static final int PACED_STEPS = 8;
  private static final Map<Link, List<String>> SPECS =
      Map.of(
          Link.GIGABIT,
          List.of(
              "lowrank:32;every=6;delay=3;last=int8",
              "int8;every=12;delay=4;last=int8",
              "int8;every=24;delay=10;last=int8",
              "int4;every=40;delay=20;last=int4"),
          Link.HUNDRED_MEGABITS,
          List.of(
              "lowrank:64,values=int8;every=24;delay=12;last=int4",
              "int4;every=40;delay=20;last=int4",
              "int4;every=60;delay=30;last=int4",
              "topk:0.1,values=int2;every=60;delay=30;last=int2"),
          Link.TEN_MEGABITS,
          List.of(
              "lowrank:32,values=int8;every=60;delay=30;last=int2",
              "topk:0.1,values=int2;every=60;delay=30;last=int2",
              "topk:0.1,values=int2;every=128;delay=64;last=int2"));
  private static final List<String> HOOKS =
      List.of("plain", "fp16", "powersgd:4", "powersgd:16", "local:8", "local:32", "local:128");

  // By the method.
  private final Map<String, RaceSettings> tuned = new HashMap<>();
  private final Map<String, int[]> counted = new HashMap<>();

  @Override
  public Integer call() throws IOException {
    try (Ranks ours = Side.OURS.onLoopback();
        Ranks ddp = Side.DDP.onLoopback()) {
      RaceSettings free = withSeeds(tune(Side.FREE, "exact", ours), ours);
      for (Link link : Link.values()) {
        System.out.println(
            withSeeds(fastest(link, SPECS.get(link), ours, Side.OURS), ours).toLine(link));
        System.out.println(free.toLine(link));
        if (link != Link.TEN_MEGABITS) {
          System.out.println(
              withSeeds(fastest(link, HOOKS, ddp, Side.DDP, Side.DDP_JEMALLOC), ddp).toLine(link));
        }
      }
    }
    return 0;
  }

  /** Returns the method at the rate with which it needs the fewest steps, and those steps. */
  private RaceSettings tune(Side side, String method, Ranks loopback) {
    return tuned.computeIfAbsent(
        method,
        unused ->
            RATES.stream()
                .map(
                    rate ->
                        new RaceSettings(
                            side,
                            method,
                            rate,
                            count(new RaceSettings(side, method, rate), loopback, 0)))
                .min(Comparator.comparing(each -> each.steps[0]))
                .orElseThrow());
  }

  /** A lossy last exchange may leave a model just short of what was foreseen. */
  private static int count(RaceSettings settings, Ranks loopback, int seed) {
    double[] answer = settings.run(loopback, seed, 0);
    for (int more = 0; answer[RaceSettings.ACCURACY] < RaceSettings.TARGET && more < 10; more++) {
      answer =
          settings.run(loopback, seed, (int) answer[RaceSettings.STEPS] + RaceSettings.TEST_EVERY);
    }
    return answer[RaceSettings.ACCURACY] >= RaceSettings.TARGET
        ? (int) answer[RaceSettings.STEPS]
        : Integer.MAX_VALUE;
  }

  /** The best method on the first of the sides is also tried on the others. */
  private RaceSettings fastest(Link speed, List<String> methods, Ranks loopback, Side... sides)
      throws IOException {
    List<RaceSettings> candidates = new ArrayList<>();
    methods.forEach(method -> candidates.add(tune(sides[0], method, loopback)));
    candidates.removeIf(each -> each.steps[0] == Integer.MAX_VALUE);
    RaceSettings best = null;
    double least = Double.POSITIVE_INFINITY;
    try (ShapedLink link = speed.open()) {
      for (Side side : sides) {
        try (Ranks job = link.start(side.command())) {
          candidates.get(0).run(job, 0, PACED_STEPS);
          for (RaceSettings each : best == null ? candidates : List.of(best)) {
            boolean isLocal = each.method.contains("every=") || each.method.startsWith("local");
            int steps = isLocal ? each.steps[0] : PACED_STEPS;
            double seconds = each.run(job, 0, steps)[RaceSettings.SECONDS] * each.steps[0] / steps;
            if (seconds < least) {
              least = seconds;
              best = new RaceSettings(side, each.method, each.rate, each.steps);
            }
          }
        }
      }
    }
    return best;
  }

  private RaceSettings withSeeds(RaceSettings settings, Ranks loopback) {
    int[] steps =
        counted.computeIfAbsent(
            settings.method,
            unused -> {
              int[] counts = new int[SEEDS];
              Arrays.setAll(counts, i -> count(settings, loopback, i + 1));
              return counts;
            });
    return new RaceSettings(settings.side, settings.method, settings.rate, steps);
  }
}
