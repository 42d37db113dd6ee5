package dev.gradwire.internal.run;

import ai.djl.Device;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.internal.djl.OptimizerSettings;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.internal.jni.Tuning.Operators;
import dev.gradwire.internal.model.Placement;
import dev.gradwire.internal.run.TimeReport.Part;
import dev.gradwire.proto.RunSpec;
import java.util.function.ToDoubleFunction;

/** Names what would save the most of a run's time. Immutable. */
final class TimeAdvice {
  /** A smaller share is not worth a change. */
  private static final double LEAST = 0.15;

  /** For the data, the passes, the step and the waiting. Null where nothing is left to try. */
  private final String[] cures;

  TimeAdvice(Options options, Optimizer optimizer, Placement placement) {
    cures =
        new String[] {
          placement.loadsAhead
              ? "cheaper transforms, or more threads in the executor that loads the data"
              : "optExecutorService() on the training config, which loads data ahead",
          forPasses(options.tuning.operators, placement.devices.stream().anyMatch(Device::isGpu)),
          OptimizerSettings.isNative(optimizer)
              ? "larger batches, so that there are fewer steps"
              : "one of DJL's own optimizers, which Gradwire accelerates",
          forWaiting(options.spec) + ", unless another worker is slower than this one"
        };
  }

  private static String forPasses(Operators operators, boolean isOnCard) {
    if (operators.compareTo(Operators.MIXED) >= 0) {
      return null;
    }
    if (isOnCard) {
      return "optMixedPrecision(true), if the card has bfloat16";
    }
    if (operators == Operators.STOCK) {
      return "optFastOperators(true)";
    }
    return Native.hasBfloat16() ? "optMixedPrecision(true)" : null;
  }

  private static String forWaiting(RunSpec spec) {
    if (spec.getCompression().isEmpty()) {
      return "optCompression";
    }
    if ("auto".equals(spec.getCompression())) {
      return "a spec with more local steps than auto has chosen";
    }
    return spec.getCluster().hasLocalSteps() || spec.getCompression().contains("every=")
        ? "more local steps"
        : "optLocalSteps on the cluster";
  }

  /** {@code shares} add up to 1. */
  String on(ToDoubleFunction<Part> shares) {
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
