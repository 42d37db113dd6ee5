package dev.gradwire.internal.jni;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.nn.Parameter;
import ai.djl.util.Pair;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** The arrays of a list or a model by name, as the core takes them. Valid while they stay open. */
public final class NamedHandles {
  private final Map<String, Long> handles = new LinkedHashMap<>();

  /** Skips nulls, and calls an array with no name by its index. */
  public NamedHandles(NDList arrays) {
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

  /** Takes the parameters of an initialized model. */
  public NamedHandles(Model model) {
    for (Pair<String, Parameter> each : model.getBlock().getParameters()) {
      handles.put(each.getKey(), Handles.of(each.getKey(), each.getValue().getArray()));
    }
  }

  public List<String> names() {
    return new ArrayList<>(handles.keySet());
  }

  public byte[][] utf8Names() {
    return Native.utf8(handles.keySet());
  }

  public long[] handles() {
    return handles.values().stream().mapToLong(Long::longValue).toArray();
  }
}
