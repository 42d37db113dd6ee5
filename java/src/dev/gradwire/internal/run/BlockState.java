package dev.gradwire.internal.run;

import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.internal.djl.OptimizerSettings;
import dev.gradwire.internal.jni.NativeWorker;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.WeakHashMap;

/**
 * The optimizer state of one block, which outlives a trainer. Its monitor is the block's step lock.
 *
 * <p>DJL keeps moments inside the optimizer, so a second trainer with the same optimizer continues
 * them, and programs rely on that. State that no trainer is using is therefore kept until the model
 * closes or the program lets go of the optimizer.
 */
final class BlockState {
  private static final int MOST_IDLE = 2;

  /** From blocks and parameters. An index only: models and open trainers keep a state alive. */
  private static final Map<Object, WeakReference<BlockState>> INDEX = new WeakHashMap<>();

  private final String resourceId = "gradwire-" + NDManager.nextUid();
  private final Map<Optimizer, Entry> entries = new WeakHashMap<>();
  private final Set<NDManager> models = new HashSet<>();

  private BlockState() {}

  /**
   * Returns the state of this block or, as when a new head is added, of one with the same layers.
   */
  static BlockState of(Block block) {
    List<Object> keys = new ArrayList<>(List.of(block));
    keys.addAll(block.getParameters().values());
    synchronized (INDEX) {
      BlockState state =
          keys.stream()
              .map(INDEX::get)
              .filter(Objects::nonNull)
              .map(WeakReference::get)
              .filter(Objects::nonNull)
              .findFirst()
              .orElseGet(BlockState::new);
      WeakReference<BlockState> reference = new WeakReference<>(state);
      keys.forEach(key -> INDEX.put(key, reference));
      return state;
    }
  }

  /** Keeps unused state until this manager, a model's, closes. */
  synchronized void keepWhileOpen(NDManager model) {
    if (model.isOpen() && models.add(model)) {
      model.attachUncappedInternal(resourceId, () -> forget(model));
    }
  }

  /** Returns the optimizer's updater, for use until the matching {@link #release}. */
  synchronized Updater acquire(Optimizer optimizer) {
    Entry entry = entries.get(optimizer);
    if (entry == null) {
      // The collector cannot see native memory, and may not run for a long time by itself.
      if (entries.values().stream().filter(Entry::isIdle).count() >= MOST_IDLE) {
        System.gc();
      }
      entry = new Entry(new NativeWorker(OptimizerSettings.of(optimizer)));
      entry.worker.closeWith(optimizer);
      entries.put(optimizer, entry);
    }
    Updater updater = new Updater(optimizer, entry.worker);
    entry.users++;
    return updater;
  }

  synchronized void release(Optimizer optimizer) {
    entries.get(optimizer).users--;
    dropIfNoModel();
  }

  private synchronized void forget(NDManager model) {
    models.remove(model);
    dropIfNoModel();
  }

  private void dropIfNoModel() {
    if (models.isEmpty()) {
      entries.values().stream()
          .filter(each -> each.users == 0)
          .forEach(each -> each.worker.close());
      entries.values().removeIf(each -> each.users == 0);
    }
  }

  private static final class Entry {
    final NativeWorker worker;
    int users;

    Entry(NativeWorker worker) {
      this.worker = worker;
    }

    boolean isIdle() {
      return users == 0 && worker.keepsState;
    }
  }
}
