package dev.gradwire.internal.run;

import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.internal.djl.OptimizerSettings;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.internal.jni.Tuning.Operators;
import dev.gradwire.internal.run.TimeReport.Part;
import java.util.function.ToDoubleFunction;

/** Names what would save the most of a run's time. Immutable. */
final class TimeAdvice {
  /** A smaller share is not worth a change. */
  private static final double LEAST = 0.15;

  /** Null if the run does all that it can for them. */
  private final String forPasses;

  private final String forStep;
  private final String forWaiting;

  TimeAdvice(String forPasses, String forStep, String forWaiting) {
    this.forPasses = forPasses;
    this.forStep = forStep;
    this.forWaiting = forWaiting;
  }

  static TimeAdvice of(Options options, Optimizer optimizer, boolean isOnCard) {
    Operators operators = options.tuning.operators;
    String forPasses = null;
    if (operators == Operators.STOCK && !isOnCard) {
      forPasses = "optFastOperators(true)";
    } else if (operators.compareTo(Operators.MIXED) < 0 && (isOnCard || Native.hasBfloat16())) {
      forPasses = "optMixedPrecision(true)";
    }
    return new TimeAdvice(
        forPasses,
        OptimizerSettings.isNative(optimizer)
            ? "larger batches, so that there are fewer steps"
            : "one of DJL's own optimizers, which Gradwire accelerates",
        options.spec.getCompression().isEmpty()
            ? "optCompression, unless another worker is slower than this one"
            : "optLocalSteps on the cluster, unless another worker is slower than this one");
  }

  /** {@code shares} add up to 1. */
  String on(ToDoubleFunction<Part> shares) {
    String[] cures = {
      "optExecutorService() on the training config, which loads data ahead",
      forPasses,
      forStep,
      forWaiting
    };
    // The first and last can go altogether, and the others by about a third.
    double[] gains = {
      shares.applyAsDouble(Part.DATA),
      (shares.applyAsDouble(Part.FORWARD) + shares.applyAsDouble(Part.BACKWARD)) / 3,
      shares.applyAsDouble(Part.STEP) / 3,
      shares.applyAsDouble(Part.WAITING)
    };
    String best = "No option would save much.";
    double most = LEAST;
    for (int i = 0; i < cures.length; i++) {
      if (cures[i] != null && gains[i] > most) {
        most = gains[i];
        best = "Try " + cures[i] + ".";
      }
    }
    return best;
  }
}
