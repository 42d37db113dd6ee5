package dev.gradwire;

import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import dev.gradwire.proto.OptimizerSpec;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Runs one of DJL's own optimizers in the native core. */
final class NativeUpdater implements Updater {
  private static final Logger logger = LoggerFactory.getLogger(NativeUpdater.class);

  private final ParameterTracker tracker;
  private final UpdateCounts counts;
  private final NativeWorker worker;
  private float[] rates = {};
  private boolean warnOfLostMoments;

  NativeUpdater(Optimizer optimizer, OptimizerSpec spec) {
    tracker = OptimizerSettings.tracker(optimizer);
    counts = new UpdateCounts(optimizer);
    worker = new NativeWorker(spec, this::checkIsNew);
    warnOfLostMoments = !spec.hasSgd() || spec.getSgd().getMomentum() != 0;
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

  private void checkIsNew(Update update) {
    if (warnOfLostMoments && counts.hasUpdated(update.id)) {
      warnOfLostMoments = false;
      logger.warn(
          "This optimizer has updated \"{}\" before, but under another server, or its moments have"
              + " since been freed. They start again from zero while its count goes on, which makes"
              + " Adam's next steps larger. Use a new optimizer, or keep the earlier trainer open.",
          update.name);
    }
  }
}
