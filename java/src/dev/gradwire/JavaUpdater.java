package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import java.lang.ref.Reference;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Runs a user's own optimizer class, between the core's reduction and its broadcast. */
final class JavaUpdater implements Updater {
  private static final Logger logger = LoggerFactory.getLogger(JavaUpdater.class);

  private final Optimizer optimizer;

  JavaUpdater(Optimizer optimizer) {
    this.optimizer = optimizer;
    logger.warn(
        "{} is not one of DJL's own optimizers, so it is not accelerated: Gradwire sums the"
            + " gradients and then calls its update method.",
        optimizer.getClass().getName());
  }

  @Override
  public void apply(List<Update> updates) {
    // A closed array is found before any weight changes.
    for (Update update : updates) {
      Handles.of(update.name, update.weights);
    }
    for (Update update : updates) {
      byte[] name = Native.utf8(update.name);
      NDArray weight = update.weights[0];
      long sum =
          Native.reduce(
              name,
              Handles.of(update.name, update.weights),
              Handles.of(update.name, update.gradients));
      try (NDArray gradient = Handles.wrap(weight.getManager(), sum)) {
        optimizer.update(update.id, weight, gradient);
      }
      Native.broadcastAndClear(name, Handles.of(update.name, update.weights));
      Reference.reachabilityFence(update);
    }
  }

  @Override
  public void close() {
    // The state is the optimizer's own.
  }
}
