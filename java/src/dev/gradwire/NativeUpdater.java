package dev.gradwire;

import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import java.util.Collection;
import java.util.List;

/** Runs one of DJL's own optimizers in the native core. */
final class NativeUpdater implements Updater {
  private final ParameterTracker tracker;
  private final UpdateCounts counts;
  private final NativeWorker worker;
  private float[] rates = {};

  NativeUpdater(Optimizer optimizer, NativeWorker worker) {
    tracker = OptimizerSettings.tracker(optimizer);
    counts = new UpdateCounts(optimizer);
    this.worker = worker;
  }

  @Override
  public NativeWorker worker() {
    return worker;
  }

  @Override
  public boolean apply(NativeRun run, List<Update> updates) {
    int count = counts.next(updates);
    if (rates.length < updates.size()) {
      rates = new float[updates.size()];
    }
    // A tracker is the user's code and could close anything, so all of them run before the first
    // handle is read.
    for (int i = 0; i < updates.size(); i++) {
      rates[i] = tracker.getNewValue(updates.get(i).id, count);
    }
    boolean applied = run.step(updates, rates, count, false);
    if (applied) {
      counts.advance(updates, count);
    }
    return applied;
  }

  @Override
  public Update findLostMoments(Collection<Update> updates) {
    if (!worker.keepsState() || updates.stream().anyMatch(worker::hasStateOf)) {
      return null;
    }
    return updates.stream().filter(each -> counts.hasUpdated(each.id)).findFirst().orElse(null);
  }
}
