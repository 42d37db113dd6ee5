package dev.gradwire;

import ai.djl.training.optimizer.Optimizer;
import java.util.Collection;
import java.util.List;

/** Applies an optimizer to parameters. Callers make one call at a time. */
interface Updater {
  /** Returns new native state for {@code optimizer}. The native library must be loaded. */
  static NativeWorker newWorker(Optimizer optimizer) {
    return new NativeWorker(
        OptimizerSettings.of(optimizer).orElseGet(() -> OptimizerSettings.measuring(optimizer)));
  }

  /** Returns the updater for {@code optimizer}, on a worker that was made for it. */
  static Updater of(Optimizer optimizer, NativeWorker worker) {
    return OptimizerSettings.of(optimizer).isPresent()
        ? new NativeUpdater(optimizer, worker)
        : new JavaUpdater(optimizer, worker);
  }

  NativeWorker worker();

  /**
   * Returns one of these that the optimizer has updated before, if the moments of them all are
   * elsewhere or gone. Otherwise it returns null.
   */
  Update findLostMoments(Collection<Update> updates);

  /**
   * Sums each parameter's gradients, updates once, writes every replica and clears the gradients.
   *
   * @return false if the step was skipped because a gradient was not finite
   */
  boolean apply(NativeRun run, List<Update> updates);

  /** To start them from zero while the count goes on would make Adam's next steps too large. */
  static GradwireException momentsAreLost(Update update) {
    return new GradwireException(
        Handles.about(
            update.name,
            "this Optimizer has updated it before, and its moments are not here. They are with"
                + " DJL's own server, another server, a trainer that is still in a job, or a job"
                + " that failed. Use a new Optimizer, or go on with the one that has them."));
  }
}
