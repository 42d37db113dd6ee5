package dev.gradwire.internal.jni;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.pytorch.engine.PtNDArray;
import ai.djl.pytorch.engine.PtNDManager;
import dev.gradwire.GradwireException;
import java.util.Arrays;
import java.util.Collection;

/** Converts between DJL's arrays and native tensor handles, which change and are never kept. */
public final class Handles {
  /** What DJL gives a string array, which has no tensor. */
  public static final long NO_TENSOR = -1;

  private Handles() {}

  /** Returns the array's handle. Errors speak of the array as {@code name}. */
  public static long of(String name, NDArray array) {
    if (array == null) {
      throw new NullPointerException(about(name, "an array is null"));
    }
    if (!(array instanceof PtNDArray)) {
      throw new GradwireException(
          about(name, "Gradwire needs arrays of the PyTorch engine, but was given a ")
              + array.getClass().getName());
    }
    if (array.isReleased()) {
      throw new IllegalStateException(about(name, "its array has been closed"));
    }
    long handle = ((PtNDArray) array).getHandle();
    if (handle == NO_TENSOR) {
      throw new GradwireException(about(name, "an array holds strings, not numbers"));
    }
    return handle;
  }

  public static long[] of(String name, NDArray[] arrays) {
    long[] handles = new long[arrays.length];
    for (int i = 0; i < arrays.length; i++) {
      handles[i] = of(name, arrays[i]);
    }
    return handles;
  }

  public static long[] ofWeights(Collection<Update> updates) {
    return updates.stream()
        .flatMapToLong(each -> Arrays.stream(of(each.name, each.weights)))
        .toArray();
  }

  /** Returns an array that owns the tensor {@code handle}. */
  public static NDArray wrap(NDManager manager, long handle) {
    return new PtNDArray((PtNDManager) manager, handle);
  }

  public static NDList wrap(NDManager manager, long[] handles) {
    return new NDList(
        Arrays.stream(handles).mapToObj(each -> wrap(manager, each)).toArray(NDArray[]::new));
  }

  public static String about(String name, String problem) {
    return "parameter \"" + name + "\": " + problem;
  }
}
