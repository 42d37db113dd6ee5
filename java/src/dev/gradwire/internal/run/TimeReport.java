package dev.gradwire.internal.run;

import ai.djl.metric.Metrics;
import ai.djl.metric.Unit;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeHandle;
import java.util.Arrays;
import java.util.Locale;
import java.util.StringJoiner;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Where a run's time goes. It does nothing unless the options ask for it. */
public final class TimeReport {
  private static final Logger logger = LoggerFactory.getLogger(TimeReport.class);

  /** The native clock gives all but the last. */
  enum Part {
    DATA,
    FORWARD,
    BACKWARD,
    OTHER,
    WAITING,
    STEP;

    String label() {
      return name().toLowerCase(Locale.ROOT);
    }
  }

  private static final Part[] SHOWN = {
    Part.DATA, Part.FORWARD, Part.BACKWARD, Part.STEP, Part.WAITING, Part.OTHER
  };

  /** Null if there is to be no report, or no more. */
  private NativeHandle tuning;

  private final TimeAdvice advice;

  /** Milliseconds by part: since the last step, of the last step, and since the last log line. */
  private final double[] pending = new double[SHOWN.length];

  private final double[] last = new double[SHOWN.length];
  private final double[] sums = new double[SHOWN.length];
  private long steps;
  private boolean hasStepped;

  TimeReport(NativeHandle tuning, TimeAdvice advice) {
    this.tuning = tuning;
    this.advice = advice;
  }

  static TimeReport off() {
    return new TimeReport(null, null);
  }

  /** Counts the time since the last call as {@link Part#OTHER}, as after a validation batch. */
  public void skip() {
    takeAs(Part.OTHER);
  }

  synchronized void beforeStep() {
    if (isOn()) {
      double[] lap = read();
      // The first batch also has the model's set-up.
      for (int i = 0; i < lap.length; i++) {
        pending[i] = hasStepped ? pending[i] + lap[i] : lap[i];
      }
    }
  }

  synchronized void afterStep() {
    if (!isOn()) {
      return;
    }
    takeAs(Part.STEP);
    for (int i = 0; i < pending.length; i++) {
      last[i] = pending[i];
      sums[i] += hasStepped ? pending[i] : 0;
      pending[i] = 0;
    }
    steps += hasStepped ? 1 : 0;
    hasStepped = true;
  }

  synchronized void addTo(Metrics metrics) {
    for (int i = 0; isOn() && i < SHOWN.length; i++) {
      metrics.addMetric("time_" + SHOWN[i].label(), last[SHOWN[i].ordinal()], Unit.MILLISECONDS);
    }
  }

  /** Logs the steps since the last line, if there are any. */
  public synchronized void log() {
    skip();
    if (steps == 0) {
      return;
    }
    for (int i = 0; i < pending.length; i++) {
      sums[i] += pending[i];
      pending[i] = 0;
    }
    double total = Arrays.stream(sums).sum();
    StringJoiner parts = new StringJoiner(", ");
    for (Part part : SHOWN) {
      parts.add(part.label() + " " + Math.round(100 * sums[part.ordinal()] / total) + "%");
    }
    logger.info(
        "{} steps of {} ms: {}. {}",
        steps,
        String.format(Locale.ROOT, "%.1f", total / steps),
        parts,
        advice.on(part -> sums[part.ordinal()] / total));
    Arrays.fill(sums, 0);
    steps = 0;
  }

  synchronized void close() {
    log();
    tuning = null;
  }

  private boolean isOn() {
    return tuning != null;
  }

  private synchronized void takeAs(Part part) {
    if (isOn()) {
      double[] lap = read();
      double waiting = lap[Part.WAITING.ordinal()];
      pending[part.ordinal()] += Arrays.stream(lap).sum() - waiting;
      pending[Part.WAITING.ordinal()] += waiting;
    }
  }

  /** A wait between steps, as at a barrier, is taken out of the part that it has fallen in. */
  private double[] read() {
    double[] lap = new double[SHOWN.length];
    Native.readClock(tuning.handle(), lap);
    double waiting = lap[Part.WAITING.ordinal()];
    for (Part part : new Part[] {Part.OTHER, Part.DATA, Part.FORWARD}) {
      double share = Math.min(waiting, lap[part.ordinal()]);
      lap[part.ordinal()] -= share;
      waiting -= share;
    }
    return lap;
  }
}
