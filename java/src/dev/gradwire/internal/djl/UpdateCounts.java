package dev.gradwire.internal.djl;

import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.internal.jni.Update;
import dev.gradwire.proto.RunState;
import java.lang.invoke.VarHandle;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/**
 * The update counts inside a DJL optimizer: one for each parameter, and their maximum, which is
 * what trackers and bias corrections see. They stay there, so that a schedule goes on in the next
 * trainer that is given the optimizer.
 */
public final class UpdateCounts {
  private final Optimizer optimizer;
  private final Map<String, Integer> counts;
  private final Integer begin;

  @SuppressWarnings("unchecked")
  public UpdateCounts(Optimizer optimizer) {
    this.optimizer = optimizer;
    maximumField(); // Fails clearly here, and not in a class initializer.
    counts = new PrivateField(Optimizer.class, "updateCounts").get(optimizer, Map.class);
    begin = new PrivateField(Optimizer.class, "beginNumUpdate").get(optimizer, Integer.class);
  }

  /** Returns the count that a step of these parameters has. */
  public int next(List<Update> updates) {
    int maximum = (int) Maximum.HANDLE.get(optimizer);
    // No count is above the maximum, unless nothing has been updated and all are still `begin`.
    for (Update update : updates) {
      int next = counts.getOrDefault(update.id, begin) + 1;
      if (next > maximum) {
        return next;
      }
    }
    return maximum;
  }

  /** Returns the count of the next turn of one among several optimizers, which has these ids. */
  public int nextAmong(Stream<String> ids) {
    return 1 + ids.map(id -> counts.getOrDefault(id, begin)).reduce(begin, Math::max);
  }

  /** Records that the step was applied. */
  public void advance(List<Update> updates, int count) {
    // Nearly every parameter has this count, and they can share its box.
    Integer usual = count;
    for (Update update : updates) {
      Integer before = counts.put(update.id, usual);
      int own = (before == null ? begin : before) + 1;
      // Among several optimizers, the parameters are all that remembers each one's count.
      if (own != count && !(optimizer instanceof SeveralOptimizers)) {
        counts.put(update.id, own);
      }
    }
    Maximum.HANDLE.set(optimizer, count);
  }

  /** Returns what will undo the {@link #advance} that is about to be made. */
  public Runnable retraction(List<Update> updates, int count) {
    int before = (int) Maximum.HANDLE.get(optimizer);
    Update[] stepped = updates.toArray(new Update[0]);
    return () -> {
      for (Update update : stepped) {
        counts.computeIfPresent(update.id, (id, own) -> own - 1);
      }
      // Another trainer may have stepped with this optimizer since.
      int others = counts.values().stream().filter(own -> own > begin).reduce(before, Math::max);
      Maximum.HANDLE.compareAndSet(optimizer, count, others);
    };
  }

  public boolean hasUpdated(String id) {
    return counts.getOrDefault(id, begin) > begin;
  }

  /** Writes the counts of these parameters, under their names. */
  public void save(Map<String, Update> parameters, RunState.Builder state) {
    state.setUpdateCount((int) Maximum.HANDLE.get(optimizer));
    parameters.forEach(
        (name, each) -> state.putParameterCounts(name, counts.getOrDefault(each.id, begin)));
  }

  public void restore(Map<String, Update> parameters, RunState state) {
    Maximum.HANDLE.set(optimizer, (int) state.getUpdateCount());
    restoreOwn(parameters, state);
  }

  /** Leaves the maximum as it is. */
  public void restoreOwn(Map<String, Update> parameters, RunState state) {
    parameters.forEach(
        (name, each) ->
            counts.put(
                each.id, (int) state.getParameterCountsOrDefault(name, state.getUpdateCount())));
  }

  private static PrivateField maximumField() {
    return new PrivateField(Optimizer.class, "numUpdate");
  }

  /** A constant, so that the JIT makes it a plain access: reflection shows in a small step. */
  private static final class Maximum {
    static final VarHandle HANDLE = maximumField().toHandle();
  }
}
