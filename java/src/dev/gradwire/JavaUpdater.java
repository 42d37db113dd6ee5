package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import java.lang.ref.Reference;
import java.util.Collection;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Runs a user's own optimizer class, between the core's reduction and its broadcast. */
final class JavaUpdater implements Updater {
  private static final Logger logger = LoggerFactory.getLogger(JavaUpdater.class);

  private final Optimizer optimizer;
  private final NativeWorker worker;

  JavaUpdater(Optimizer optimizer, NativeWorker worker) {
    this.optimizer = optimizer;
    this.worker = worker;
    logger.warn(
        "{} is not one of DJL's own optimizers, so it is not accelerated: Gradwire sums the"
            + " gradients and then calls its update method.",
        optimizer.getClass().getName());
  }

  @Override
  public NativeWorker worker() {
    return worker;
  }

  @Override
  public Update findLostMoments(Collection<Update> updates) {
    return null; // It has them itself.
  }

  @Override
  public boolean apply(NativeRun run, List<Update> updates) {
    // The core checks and measures the whole step before any weight changes.
    if (!run.step(updates, new float[updates.size()], 1, true)) {
      return false;
    }
    for (Update update : updates) {
      byte[] name = Native.utf8(update.name);
      NDArray weight = update.weights[0];
      long sum =
          Native.reduce(
              name,
              Handles.of(update.name, update.weights),
              Handles.of(update.name, update.gradients),
              run.clipFactor());
      try (NDArray gradient = Handles.wrap(weight.getManager(), sum)) {
        optimizer.update(update.id, weight, gradient);
      }
      Native.broadcastAndClear(name, Handles.of(update.name, update.weights));
      Reference.reachabilityFence(update);
    }
    return true;
  }
}
