package dev.gradwire;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.NamedHandles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeHandle;
import dev.gradwire.internal.jni.NativeLoader;
import java.util.List;

/**
 * Takes the weighted mean of many workers' named gradients. They are folded in one at a time, in
 * float64, so memory does not grow with the number of workers. Safe for concurrent use.
 */
public final class GradientAverager implements AutoCloseable {
  private final NativeHandle averager;
  private List<String> names = List.of();

  /** Constructs an averager that holds nothing. */
  public GradientAverager() {
    NativeLoader.load();
    averager = new NativeHandle(Native.createAverager(), Native::destroyAverager);
  }

  /**
   * Folds in a worker's gradients with the weight 1.
   *
   * @param worker what errors call the worker
   * @param gradients its gradients, by name
   */
  public void add(String worker, NDList gradients) {
    add(worker, gradients, 1);
  }

  /**
   * Folds in a worker's gradients. The first worker fixes the names, shapes and types.
   *
   * @param worker what errors call the worker
   * @param gradients its gradients, by name, which may be closed afterwards
   * @param weight at least 0
   * @throws GradwireException naming the worker and the array, if one is missing, extra, misshapen
   *     or not finite. Nothing is then folded in.
   */
  public synchronized void add(String worker, NDList gradients, double weight) {
    NamedHandles named = NamedHandles.of(gradients);
    Native.addToAverage(averager.handle(), Native.utf8(worker), named, weight);
    if (names.isEmpty()) {
      names = named.names;
    }
  }

  /**
   * Returns the mean so far, in the first worker's order and types.
   *
   * @param manager a manager of the PyTorch engine, which will own the result
   * @return the named means
   * @throws GradwireException if nothing with a weight above 0 has been added
   */
  public synchronized NDList getMean(NDManager manager) {
    NDList means = Handles.wrap(manager, Native.average(averager.handle(), Native.utf8(names)));
    for (int i = 0; i < means.size(); i++) {
      means.get(i).setName(names.get(i));
    }
    return means;
  }

  /** Frees the sums. May be called again. */
  @Override
  public synchronized void close() {
    averager.close();
  }
}
