package dev.gradwire.internal.djl;

import ai.djl.ndarray.BaseNDManager;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import java.util.Collection;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Makes the managers that own a block's arrays wait for a step before they close anything, and
 * gives the last checkpoint its chance. Otherwise closing a model from another thread would free
 * tensors that native code is writing. Call every method with the step lock held.
 */
public final class CloseWatch {
  private final Object stepLock;
  private final Runnable beforeClose;
  private final Map<NDManager, Watched> watched = new IdentityHashMap<>();

  /** Runs {@code beforeClose} with the lock held, while every array is still whole. */
  public CloseWatch(Object stepLock, Runnable beforeClose) {
    this.stepLock = stepLock;
    this.beforeClose = beforeClose;
  }

  public Owner ownerOf(NDArray array) {
    return new Owner(array);
  }

  /** Returns whether the manager is open, and so closes nothing while the lock is held. */
  public boolean holdsOpen(NDManager manager) {
    return watch(manager).open;
  }

  /** Leaves the managers to themselves. */
  public void stop() {
    watched.values().forEach(each -> each.resources.watchers.remove(each));
    watched.clear();
  }

  private Watched watch(NDManager manager) {
    return watched.computeIfAbsent(manager, Watched::new);
  }

  /**
   * The manager that an array had when we first saw it. Its present one will not do: some of DJL's
   * blocks lend a weight to a short-lived manager in every forward pass, on any thread.
   */
  public final class Owner {
    private final NDArray array;
    private Watched manager;

    private Owner(NDArray array) {
      this.array = array;
      manager = watch(array.getManager());
    }

    public boolean isOpen() {
      if (!manager.open) {
        manager = watch(array.getManager()); // It may have been moved for good.
      }
      return manager.open;
    }
  }

  private final class Watched {
    final Resources resources;
    boolean open;

    Watched(NDManager manager) {
      resources = Resources.of(manager);
      resources.watchers.add(this);
      open = manager.isOpen();
    }

    void managerIsClosing() {
      synchronized (stepLock) {
        try {
          beforeClose.run();
        } finally {
          open = false;
        }
      }
    }
  }

  /** A manager's list of resources. Reading it is the first thing that its {@code close} does. */
  @SuppressWarnings("serial")
  private static final class Resources extends ConcurrentHashMap<String, AutoCloseable> {
    final Set<Watched> watchers = ConcurrentHashMap.newKeySet();
    private final NDManager manager;

    private Resources(NDManager manager, Map<String, AutoCloseable> resources) {
      super(resources);
      this.manager = manager;
    }

    @SuppressWarnings("unchecked")
    static Resources of(NDManager manager) {
      PrivateField field = new PrivateField(BaseNDManager.class, "resources");
      // The manager changes its list only under its own lock.
      synchronized (manager) {
        Map<String, AutoCloseable> resources = field.get(manager, Map.class);
        if (!(resources instanceof Resources)) {
          resources = new Resources(manager, resources);
          field.set(manager, resources);
        }
        return (Resources) resources;
      }
    }

    @Override
    public Collection<AutoCloseable> values() {
      if (!manager.isOpen()) {
        watchers.forEach(Watched::managerIsClosing);
      }
      return super.values();
    }
  }
}
