package dev.gradwire.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** A method and a rate with which one side races on one link. races.tsv has the best ones. */
final class RaceSettings {
  static final double TARGET = 0.85;
  static final int TEST_EVERY = 20;
  static final int FIRST_TEST = 160;
  static final String FILE = "races.tsv";
  static final int SECONDS = 0;
  static final int ACCURACY = 1;
  static final int STEPS = 2;

  enum Link {
    GIGABIT("1gbit", 1000, 1),
    HUNDRED_MEGABITS("100mbit", 100, 20),
    TEN_MEGABITS("10mbit", 10, 50);

    final String label;
    private final int megabits;
    private final int delayMillis;

    Link(String label, int megabits, int delayMillis) {
      this.label = label;
      this.megabits = megabits;
      this.delayMillis = delayMillis;
    }

    ShapedLink open() throws IOException {
      return new ShapedLink(megabits, delayMillis);
    }
  }

  enum Side {
    OURS,
    /** Dense Gradwire on loopback. */
    FREE,
    DDP,
    DDP_JEMALLOC;

    List<String> command() throws IOException {
      if (this == OURS || this == FREE) {
        return RaceWorker.command();
      }
      List<String> words = Machine.torch("training/ddp_worker.py", ClusterSuite.FASHION);
      return this == DDP ? words : Machine.withJemalloc(words);
    }

    Ranks onLoopback() throws IOException {
      List<String> command = command();
      return new Ranks(2, Ranks.LOOPBACK, rank -> command);
    }
  }

  final Side side;
  final String method;
  final String rate;

  /** What it needs to reach the target, for the seeds from 1 on. No link changes that. */
  final int[] steps;

  RaceSettings(Side side, String method, String rate, int... steps) {
    this.side = side;
    this.method = method;
    this.rate = rate;
    this.steps = steps.clone();
  }

  /** Returns ours first, and then those of the peers. */
  static List<RaceSettings> read(Link link) throws IOException {
    List<RaceSettings> all = new ArrayList<>();
    for (String line : Files.readAllLines(Path.of(Machine.file(FILE)))) {
      String[] words = line.split("\t");
      if (words[0].equals(link.label)) {
        int[] steps = Arrays.stream(words, 4, words.length).mapToInt(Integer::parseInt).toArray();
        all.add(new RaceSettings(Side.valueOf(words[1]), words[2], words[3], steps));
      }
    }
    return all;
  }

  String toLine(Link link) {
    StringBuilder line =
        new StringBuilder(String.join("\t", link.label, side.name(), method, rate));
    Arrays.stream(steps).forEach(each -> line.append('\t').append(each));
    return line.toString();
  }

  /**
   * Returns the seconds that {@code auto} needs at the same rate. It may choose otherwise in each
   * run, so the steps are found as it goes, from two tests below those of these settings.
   */
  double secondsOfAuto(Ranks job, int seed) {
    int[] fewer = Arrays.stream(steps).map(each -> each - 2 * TEST_EVERY).toArray();
    return new RaceSettings(side, "auto", rate, fewer).seconds(job, seed);
  }

  /** Has a job train, as {@link RaceWorker} says. */
  double[] run(Ranks job, int seed, int count) {
    double[] answer = job.ask(method, rate, Integer.toString(seed), Integer.toString(count));
    System.err.printf(
        "%s %s at the rate %s, seed %d: %.1f%% after %.0f steps and %.2f s%n",
        side, method, rate, seed, 100 * answer[ACCURACY], answer[STEPS], answer[SECONDS]);
    return answer;
  }

  /**
   * Returns the seconds until it has ended at the target. Another processor may need more steps.
   */
  double seconds(Ranks job, int seed) {
    for (int count = steps[seed - 1]; count <= 2 * steps[seed - 1]; count += TEST_EVERY) {
      double[] answer = run(job, seed, count);
      if (answer[ACCURACY] >= TARGET) {
        return answer[SECONDS];
      }
    }
    throw new IllegalStateException(method + " does not reach the target. Run the search again");
  }
}
