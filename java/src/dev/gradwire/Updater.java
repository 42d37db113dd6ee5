package dev.gradwire;

import ai.djl.training.optimizer.Optimizer;
import java.util.List;

/** Applies an optimizer to parameters, and holds its state. Callers make one call at a time. */
interface Updater extends AutoCloseable {
  /** Returns the updater for {@code optimizer}. The native library must be loaded. */
  static Updater of(Optimizer optimizer) {
    return OptimizerSettings.of(optimizer)
        .<Updater>map(spec -> new NativeUpdater(optimizer, spec))
        .orElseGet(() -> new JavaUpdater(optimizer));
  }

  /** Sums each parameter's gradients, updates once, writes every replica and clears gradients. */
  void apply(List<Update> updates);

  /** Frees the state. */
  @Override
  void close();
}
