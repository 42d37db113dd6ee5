package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDResource;
import java.util.List;

/**
 * Stands in for an array in its manager's list, so that closing the manager waits for a step.
 * Otherwise closing a model from another thread would free tensors that native code is writing.
 */
final class CloseGuard implements NDResource {
  private final NDArray array;
  private final Object stepLock;
  private NDManager installedIn;

  CloseGuard(NDArray array, Object stepLock) {
    this.array = array;
    this.stepLock = stepLock;
  }

  /**
   * Guards the array, following it if it has moved to another manager. Call it with the lock held.
   *
   * @return whether the manager is open, and so will leave the array alone while the lock is held
   */
  boolean protect() {
    NDManager manager = array.getManager();
    if (manager != installedIn && manager.isOpen()) {
      manager.attachUncappedInternal(array.getUid(), this);
      installedIn = manager;
    }
    return manager.isOpen();
  }

  @Override
  public void close() {
    synchronized (stepLock) {
      array.close();
    }
  }

  @Override
  public NDManager getManager() {
    return array.getManager();
  }

  @Override
  public List<NDArray> getResourceNDArrays() {
    return List.of(array);
  }

  @Override
  public void attach(NDManager manager) {
    array.attach(manager);
  }

  @Override
  public void tempAttach(NDManager manager) {
    array.tempAttach(manager);
  }

  @Override
  public void detach() {
    array.detach();
  }
}
