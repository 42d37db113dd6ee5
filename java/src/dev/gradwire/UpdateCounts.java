package dev.gradwire;

import ai.djl.training.optimizer.Optimizer;
import java.util.List;
import java.util.Map;

/**
 * The update counts inside a DJL optimizer: one for each parameter, and their maximum, which is
 * what trackers and bias corrections see. They stay there, so that a schedule goes on in the next
 * trainer that is given the optimizer.
 */
final class UpdateCounts {
  private final Optimizer optimizer;
  private final PrivateField maximum = new PrivateField(Optimizer.class, "numUpdate");
  private final Map<String, Integer> counts;
  private final Integer begin;

  @SuppressWarnings("unchecked")
  UpdateCounts(Optimizer optimizer) {
    this.optimizer = optimizer;
    counts = new PrivateField(Optimizer.class, "updateCounts").get(optimizer, Map.class);
    begin = new PrivateField(Optimizer.class, "beginNumUpdate").get(optimizer, Integer.class);
  }

  /** Returns the count that a step of these parameters has. */
  int next(List<Update> updates) {
    int next = maximum.get(optimizer, Integer.class);
    for (Update update : updates) {
      next = Math.max(next, counts.getOrDefault(update.id, begin) + 1);
    }
    return next;
  }

  /** Records that the step was applied. */
  void advance(List<Update> updates, int count) {
    for (Update update : updates) {
      counts.put(update.id, counts.getOrDefault(update.id, begin) + 1);
    }
    maximum.set(optimizer, count);
  }
}
