package dev.gradwire;

import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import dev.gradwire.proto.OptimizerSpec;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Runs one of DJL's own optimizers in the native core, with one JNI call a step. */
final class NativeUpdater implements Updater {
  /** DJL never closes a parameter server. The cleaner's thread is a daemon. */
  private static final Cleaner CLEANER = Cleaner.create();

  private final ParameterTracker tracker;
  private final UpdateCounts counts;
  private final long worker;
  private final Cleaner.Cleanable destroy;
  private final Map<String, Integer> nativeIds = new HashMap<>();
  private final Set<String> names = new HashSet<>();
  private final StepWords words = new StepWords();
  private float[] rates = {};
  private boolean closed;

  NativeUpdater(Optimizer optimizer, OptimizerSpec spec) {
    tracker = OptimizerSettings.tracker(optimizer);
    counts = new UpdateCounts(optimizer);
    long handle = Native.createWorker(spec.toByteArray());
    worker = handle;
    destroy = CLEANER.register(this, () -> Native.destroyWorker(handle));
  }

  @Override
  public void apply(List<Update> updates) {
    int count = counts.next(updates);
    if (rates.length < updates.size()) {
      rates = new float[updates.size()];
    }
    // A tracker is the user's code and could close anything, so all of them run before the first
    // handle is read.
    for (int i = 0; i < updates.size(); i++) {
      rates[i] = tracker.getNewValue(updates.get(i).id, count);
    }
    if (closed) {
      throw new IllegalStateException("Gradwire was closed during this step");
    }
    try {
      words.clear();
      for (int i = 0; i < updates.size(); i++) {
        words.add(nativeId(updates.get(i)), rates[i], updates.get(i));
      }
      words.step(worker, count);
    } finally {
      // An array can be the only owner of the Java buffer that holds its elements.
      Reference.reachabilityFence(updates);
      Reference.reachabilityFence(this);
    }
    counts.advance(updates, count);
  }

  private int nativeId(Update update) {
    Integer id = nativeIds.get(update.id);
    if (id == null) {
      // A layer that is swapped in takes the name of the one that it replaces.
      String name = update.name;
      for (int repeat = 2; !names.add(name); repeat++) {
        name = update.name + '#' + repeat;
      }
      id = Native.declare(worker, Native.utf8(name));
      nativeIds.put(update.id, id);
    }
    return id;
  }

  @Override
  public void close() {
    closed = true;
    destroy.clean();
  }
}
