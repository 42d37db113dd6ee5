package dev.gradwire.bench;

import com.google.gson.JsonObject;
import dev.gradwire.examples.Samples;
import java.math.BigDecimal;
import java.math.MathContext;
import java.util.function.Consumer;

/** Measurements of Gradwire and of one peer. Less is better. */
final class Comparison {
  private static final String ROW = "%-32s %-8s %-4s %-24s %-24s %s";
  private static final double WARM_UP_SECONDS = 4;
  private static final double SECONDS = 6;
  private static final int MIN_ROUNDS = 15;

  final Samples ours = new Samples();
  final Samples theirs = new Samples();
  final String peer;
  private final String unit;
  private String suffix = "";

  Comparison(String peer, String unit) {
    this.peer = peer;
    this.unit = unit;
  }

  /** Runs the two sides in turns, after a warm-up. Each adds one time in milliseconds. */
  static Comparison inTurns(String peer, Consumer<Samples> ours, Consumer<Samples> theirs) {
    new Comparison(peer, "ms").alternate(ours, theirs, WARM_UP_SECONDS, 2);
    return new Comparison(peer, "ms").alternate(ours, theirs, SECONDS, MIN_ROUNDS);
  }

  /** The same in a tenth of the time, for a table of many rows. */
  static Comparison brieflyInTurns(String peer, Consumer<Samples> ours, Consumer<Samples> theirs) {
    new Comparison(peer, "ms").alternate(ours, theirs, WARM_UP_SECONDS / 10, 2);
    return new Comparison(peer, "ms").alternate(ours, theirs, SECONDS / 10, MIN_ROUNDS / 3);
  }

  static Comparison once(String peer, String unit, double ours, double theirs) {
    Comparison comparison = new Comparison(peer, unit);
    comparison.add(ours, theirs);
    return comparison;
  }

  /** Takes one measurement of each side. */
  void add(double our, double their) {
    ours.add(our);
    theirs.add(their);
  }

  /** Names one of the many rows of a case. */
  Comparison within(String part) {
    suffix = "/" + part;
    return this;
  }

  static String heading() {
    return String.format(ROW, "case", "peer", "unit", "ours", "theirs", "theirs/ours");
  }

  double ratio() {
    return theirs.median() / ours.median();
  }

  String toRow(String name) {
    String ratio = round(ratio()).toPlainString();
    return String.format(ROW, name + suffix, peer, unit, summary(ours), summary(theirs), ratio);
  }

  String toJson(String name) {
    JsonObject line = new JsonObject();
    line.addProperty("case", name + suffix);
    line.addProperty("peer", peer);
    line.addProperty("unit", unit);
    line.addProperty("ours", ours.median());
    line.addProperty("theirs", theirs.median());
    return line.toString();
  }

  private Comparison alternate(
      Consumer<Samples> runOurs, Consumer<Samples> runTheirs, double seconds, int rounds) {
    long start = System.nanoTime();
    while (ours.count() < rounds || System.nanoTime() - start < seconds * 1e9) {
      runOurs.accept(ours);
      runTheirs.accept(theirs);
    }
    return this;
  }

  private static String summary(Samples samples) {
    return String.format(
        "%s (%s-%s)",
        round(samples.median()).toPlainString(),
        round(samples.quantile(0.25)).toPlainString(),
        round(samples.quantile(0.75)).toPlainString());
  }

  private static BigDecimal round(double value) {
    return new BigDecimal(value, new MathContext(3));
  }
}
