package dev.gradwire;

import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.training.optimizer.Optimizer;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.IdentityHashMap;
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
 * closes or a trainer brings another optimizer.
 */
final class BlockState {
  /** From blocks and parameters. An index only: models and open trainers keep a state alive. */
  private static final Map<Object, WeakReference<BlockState>> INDEX = new WeakHashMap<>();

  private final String resourceId = "gradwire-" + NDManager.nextUid();
  private final Map<Optimizer, Entry> entries = new IdentityHashMap<>();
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
    model.attachUncappedInternal(resourceId, () -> forget(model));
    models.add(model);
  }

  /** Returns the optimizer's updater, for use until the matching {@link #release}. */
  synchronized Updater acquire(Optimizer optimizer) {
    Entry entry = entries.computeIfAbsent(optimizer, key -> new Entry(Updater.of(key)));
    entry.users++;
    dropUnused();
    return entry.updater;
  }

  synchronized void release(Optimizer optimizer) {
    entries.get(optimizer).users--;
    if (models.isEmpty()) {
      dropUnused();
    }
  }

  private synchronized void forget(NDManager model) {
    models.remove(model);
    if (models.isEmpty()) {
      dropUnused();
    }
  }

  private void dropUnused() {
    entries
        .entrySet()
        .removeIf(
            each -> {
              if (each.getValue().users > 0) {
                return false;
              }
              each.getValue().updater.worker().close();
              return true;
            });
  }

  private static final class Entry {
    final Updater updater;
    int users;

    Entry(Updater updater) {
      this.updater = updater;
    }
  }
}
