package dev.gradwire;

import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.training.optimizer.Optimizer;
import java.lang.ref.WeakReference;
import java.util.Collections;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The optimizer state of one block, which outlives a trainer. Its monitor is the block's step lock.
 *
 * <p>DJL keeps moments inside the optimizer, so a second trainer with the same optimizer continues
 * them, and programs rely on that. State that no trainer is using is therefore kept until the model
 * closes or a trainer brings another optimizer.
 */
final class BlockState {
  private static final Logger logger = LoggerFactory.getLogger(BlockState.class);

  /** An index only: models and open trainers are what keep a state alive. */
  private static final Map<Block, WeakReference<BlockState>> INDEX = new WeakHashMap<>();

  private final String resourceId = "gradwire-" + NDManager.nextUid();
  private final Map<Optimizer, Entry> entries = new IdentityHashMap<>();
  private final Set<Optimizer> dropped = Collections.newSetFromMap(new WeakHashMap<>());
  private final Set<NDManager> models = new HashSet<>();

  private BlockState() {}

  static BlockState of(Block block) {
    synchronized (INDEX) {
      WeakReference<BlockState> known = INDEX.get(block);
      BlockState state = known == null ? null : known.get();
      if (state == null) {
        state = new BlockState();
        INDEX.put(block, new WeakReference<>(state));
      }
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
    if (dropped.remove(optimizer) && entry.updater instanceof NativeUpdater) {
      logger.warn(
          "This optimizer has trained this block before, but its moments were freed when the model"
              + " closed or another optimizer took over. They start again from zero. To alternate"
              + " between optimizers, keep their trainers open.");
    }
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
              each.getValue().updater.close();
              dropped.add(each.getKey());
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
