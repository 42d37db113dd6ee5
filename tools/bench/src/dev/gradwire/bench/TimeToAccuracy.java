package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Two workers race to an accuracy over a shaped link, with the settings of {@link RaceSearch}. */
final class TimeToAccuracy {
  // Enough for one exchange of any side, and for a JVM to compile its loop.
  private static final int WARM_UP_STEPS = 40;

  private TimeToAccuracy() {}

  static List<Case> cases() {
    List<Case> cases = new ArrayList<>();
    for (RaceSettings.Link link : RaceSettings.Link.values()) {
      cases.add(new Case("cluster/" + link.label, () -> run(link)));
      cases.add(new Case("cluster/auto/" + link.label, () -> runAuto(link)));
    }
    return cases;
  }

  private static List<Comparison> runAuto(RaceSettings.Link speed) throws IOException {
    RaceSettings best = RaceSettings.read(speed).get(0);
    Comparison row = new Comparison("fixed", "s");
    try (ShapedLink link = speed.open();
        Ranks job = link.start(best.side.command())) {
      best.run(job, 0, 2 * WARM_UP_STEPS);
      for (int seed = 1; seed <= best.steps.length; seed++) {
        row.ours.add(best.secondsOfAuto(job, seed));
        row.theirs.add(best.seconds(job, seed));
      }
    }
    return List.of(row);
  }

  private static List<Comparison> run(RaceSettings.Link speed) throws IOException {
    List<RaceSettings> sides = RaceSettings.read(speed);
    List<Ranks> jobs = new ArrayList<>();
    List<Comparison> rows = new ArrayList<>();
    try (ShapedLink link = speed.open()) {
      for (RaceSettings each : sides) {
        boolean isFree = each.side == RaceSettings.Side.FREE;
        jobs.add(isFree ? each.side.onLoopback() : link.start(each.side.command()));
        each.run(jobs.get(jobs.size() - 1), 0, WARM_UP_STEPS);
        if (each.side != RaceSettings.Side.OURS) {
          rows.add(new Comparison(isFree ? "free" : "ddp", "s"));
        }
      }
      for (int seed = 1; seed <= sides.get(0).steps.length; seed++) {
        double ours = sides.get(0).seconds(jobs.get(0), seed);
        for (int i = 1; i < sides.size(); i++) {
          rows.get(i - 1).ours.add(ours);
          rows.get(i - 1).theirs.add(sides.get(i).seconds(jobs.get(i), seed));
        }
      }
    } finally {
      jobs.forEach(Ranks::close);
    }
    return rows;
  }
}
