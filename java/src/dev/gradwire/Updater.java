package dev.gradwire;

import ai.djl.training.optimizer.Optimizer;
import java.util.List;

/** Applies an optimizer to parameters. Callers make one call at a time. */
interface Updater {
  /** Returns the updater for {@code optimizer}. The native library must be loaded. */
  static Updater of(Optimizer optimizer) {
    return OptimizerSettings.of(optimizer)
        .<Updater>map(spec -> new NativeUpdater(optimizer, spec))
        .orElseGet(() -> new JavaUpdater(optimizer));
  }

  /** Returns the native state, which the caller closes. */
  NativeWorker worker();

  /**
   * Sums each parameter's gradients, updates once, writes every replica and clears the gradients.
   *
   * @return false if the step was skipped because a gradient was not finite
   */
  boolean apply(NativeRun run, List<Update> updates);
}
