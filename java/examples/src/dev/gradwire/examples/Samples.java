package dev.gradwire.examples;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** Repeated measurements of one quantity. */
public final class Samples {
  private final List<Double> values = new ArrayList<>();

  public void add(double value) {
    values.add(value);
  }

  /** Runs {@code action}, and adds the milliseconds that it took. */
  public void time(Runnable action) {
    long start = System.nanoTime();
    action.run();
    add((System.nanoTime() - start) / 1e6);
  }

  public int count() {
    return values.size();
  }

  public double median() {
    return quantile(0.5);
  }

  /** Returns the value that a share {@code q} of the others lie below. */
  public double quantile(double q) {
    Collections.sort(values);
    double position = q * (values.size() - 1);
    double below = values.get((int) Math.floor(position));
    double above = values.get((int) Math.ceil(position));
    return below + (above - below) * (position % 1);
  }
}
