package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** The arrays of an {@code NDList} by name, as the core takes them. Valid while they stay open. */
final class NamedHandles {
  private final Map<String, Long> handles = new LinkedHashMap<>();

  /** Skips nulls, and calls an array with no name by its index. */
  NamedHandles(NDList arrays) {
    for (int i = 0; i < arrays.size(); i++) {
      NDArray array = arrays.get(i);
      if (array != null) {
        String name = array.getName() == null ? Integer.toString(i) : array.getName();
        if (handles.put(name, Handles.of(name, array)) != null) {
          throw new IllegalArgumentException("two arrays have the name \"" + name + '"');
        }
      }
    }
  }

  NamedHandles(Map<String, NDArray> arrays) {
    arrays.forEach((name, array) -> handles.put(name, Handles.of(name, array)));
  }

  List<String> names() {
    return new ArrayList<>(handles.keySet());
  }

  byte[][] utf8Names() {
    return Native.utf8(handles.keySet());
  }

  long[] handles() {
    return handles.values().stream().mapToLong(Long::longValue).toArray();
  }
}
