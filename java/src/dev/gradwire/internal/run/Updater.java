package dev.gradwire.internal.run;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.djl.OptimizerSettings;
import dev.gradwire.internal.djl.UpdateCounts;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.internal.jni.NativeRun.Mode;
import dev.gradwire.internal.jni.NativeWorker;
import dev.gradwire.internal.jni.Update;
import dev.gradwire.internal.model.ParameterTable;
import java.lang.ref.Reference;
import java.util.Collection;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Applies an optimizer to parameters. The core runs one that it knows. The user's own class runs in
 * Java, between the core's reduction and its broadcast. Callers make one call at a time.
 */
public final class Updater {
  private static final Logger logger = LoggerFactory.getLogger(Updater.class);

  public final NativeWorker worker;
  private final Optimizer optimizer;

  /** Both are null for the user's own class, which counts and has its moments itself. */
  private final ParameterTracker tracker;

  private final UpdateCounts counts;

  /** Null unless the optimizer treats some parameters otherwise than the rest. */
  private final Rules rules;

  private float[] rates = {};

  /** {@code worker} must have been made for {@code optimizer}. */
  public Updater(Optimizer optimizer, NativeWorker worker) {
    this.optimizer = optimizer;
    this.worker = worker;
    boolean isNative = OptimizerSettings.isNative(optimizer);
    rules = OptimizerSettings.followsRules(optimizer) ? newRules() : null;
    tracker = isNative && rules == null ? OptimizerSettings.tracker(optimizer) : rules;
    counts = isNative ? new UpdateCounts(optimizer) : null;
    if (!isNative) {
      logger.warn(
          "{} is not one of DJL's own optimizers, so it is not accelerated: Gradwire sums the"
              + " gradients and then calls its update method.",
          optimizer.getClass().getName());
    }
  }

  /** Gives the block's parameters their rules, as a checkpoint, a job and a step need. */
  void follow(ParameterTable parameters) {
    if (rules != null) {
      rules.follow(parameters);
    }
  }

  /** Returns what the optimizer of this name trains now. The only one has an empty name. */
  List<Update> trainable(String name, ParameterTable parameters) {
    List<Update> updates = parameters.trainable();
    if (rules == null && name.isEmpty()) {
      return updates;
    }
    if (rules == null) {
      throw new IllegalArgumentException(
          "no optimizer is named \"" + name + "\": this run has only one");
    }
    if (!rules.knowsAll(updates)) {
      rules.follow(parameters);
    }
    return rules.select(name, updates);
  }

  boolean isLast(String name) {
    return rules == null || rules.isLast(name);
  }

  boolean keepsEma() {
    return rules != null && rules.keepsEma();
  }

  String describe(ParameterTable parameters) {
    if (counts == null) {
      throw new GradwireException(
          "Gradwire does not know what " + optimizer.getClass().getName() + " does");
    }
    return (rules == null ? newRules() : rules).follow(parameters);
  }

  private Rules newRules() {
    return new Rules(OptimizerSettings.plansOf(optimizer), worker);
  }

  /**
   * Sums each parameter's gradients, updates once, writes every replica and clears the gradients.
   *
   * @param deferred takes a step that a device is left to check. If it is null, the step waits.
   * @return false if the step is known to have been skipped because a gradient was not finite
   */
  public boolean apply(NativeRun run, List<Update> updates, DeferredSteps deferred) {
    if (counts == null) {
      return applyInJava(run, updates);
    }
    boolean isTurn = rules != null && rules.takesTurns() && !updates.isEmpty();
    int count = isTurn ? counts.nextAmong(rules.idsBeside(updates.get(0))) : counts.next(updates);
    if (rates.length < updates.size()) {
      rates = new float[updates.size()];
    }
    // A tracker is the user's code and could close anything, so all of them run before the first
    // handle is read.
    for (int i = 0; i < updates.size(); i++) {
      rates[i] = tracker.getNewValue(updates.get(i).id, count);
    }
    boolean applied =
        run.step(updates, rates, count, deferred == null ? Mode.APPLY : Mode.MAY_DEFER);
    if (deferred != null && run.isDeferred()) {
      deferred.ifRefused(counts.retraction(updates, count));
    }
    if (applied) {
      counts.advance(updates, count);
    }
    return applied;
  }

  /**
   * Returns one of these that the optimizer has updated before, if the moments of them all are
   * elsewhere or gone. Otherwise it returns null.
   */
  public Update findLostMoments(Collection<Update> updates) {
    if (counts == null || updates.stream().anyMatch(worker::hasStateOf)) {
      return null;
    }
    return updates.stream()
        .filter(each -> counts.hasUpdated(each.id) && worker.needsStateOf(each))
        .findFirst()
        .orElse(null);
  }

  /** To start them from zero while the count goes on would make Adam's next steps too large. */
  public static GradwireException momentsAreLost(Update update) {
    return new GradwireException(
        Handles.about(
            update.name,
            "this Optimizer has updated it before, and its moments are not here. They are with"
                + " DJL's own server, another server, a trainer that is still in a job, or a job"
                + " that failed. Use a new Optimizer, or go on with the one that has them."));
  }

  private boolean applyInJava(NativeRun run, List<Update> updates) {
    // The core checks and measures the whole step before any weight changes.
    if (!run.step(updates, new float[updates.size()], 1, Mode.MEASURE_ONLY)) {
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
