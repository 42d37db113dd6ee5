package dev.gradwire.internal.model;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;

/** What one run of a model's factory is told about widths, and what it asks. */
public final class WidthCalls {
  public final double rate;

  /** The full width that each call of {@code Widths.of} has asked about. */
  final List<Integer> asked = new ArrayList<>();

  /** What {@code Widths.getRate} says: the rate, unless the factory cannot be built at it. */
  final double multiplier;

  private final Collection<Integer> fullWidthCalls;
  private boolean multiplierRead;

  public WidthCalls(double rate, Collection<Integer> fullWidthCalls) {
    this(rate, rate, fullWidthCalls);
  }

  private WidthCalls(double rate, double multiplier, Collection<Integer> fullWidthCalls) {
    this.rate = rate;
    this.multiplier = multiplier;
    this.fullWidthCalls = fullWidthCalls;
  }

  /** Records a call of {@code Widths.of}. */
  public void ask(int full) {
    asked.add(full);
  }

  /** Whether the latest call must give its full width. */
  public boolean isHeld() {
    return fullWidthCalls.contains(asked.size() - 1);
  }

  /** Records a call of {@code Widths.getRate}, and returns its answer. */
  public double readMultiplier() {
    multiplierRead = true;
    return multiplier;
  }

  /** Whether the factory took every width that varies from {@code Widths.of}, which is exact. */
  boolean isExact() {
    return !asked.isEmpty() && !multiplierRead;
  }

  boolean mayRaise() {
    return multiplierRead && multiplier < 1;
  }

  /** Returns those for another run, whose multiplier is the next power of two. */
  WidthCalls raised() {
    return new WidthCalls(rate, Math.scalb(2.0, Math.getExponent(multiplier)), fullWidthCalls);
  }
}
