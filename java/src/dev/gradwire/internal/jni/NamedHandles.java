package dev.gradwire.internal.jni;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.nn.Parameter;
import ai.djl.util.Pair;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** The arrays of a list or a model by name, as the core takes them. Valid while they stay open. */
public final class NamedHandles {
  public final List<String> names;

  /** cc/jni reads these two. */
  public final byte[][] utf8Names;

  public final long[] handles;

  private NamedHandles(Map<String, Long> byName) {
    names = List.copyOf(byName.keySet());
    utf8Names = Native.utf8(names);
    handles = byName.values().stream().mapToLong(Long::longValue).toArray();
  }

  /** Skips nulls, and calls an array with no name by its index. */
  public static NamedHandles of(NDList arrays) {
    Map<String, Long> byName = new LinkedHashMap<>();
    for (int i = 0; i < arrays.size(); i++) {
      NDArray array = arrays.get(i);
      if (array != null) {
        String name = array.getName() == null ? Integer.toString(i) : array.getName();
        if (byName.put(name, Handles.of(name, array)) != null) {
          throw new IllegalArgumentException("two arrays have the name \"" + name + '"');
        }
      }
    }
    return new NamedHandles(byName);
  }

  /** Takes the parameters of an initialized model. */
  public static NamedHandles of(Model model) {
    Map<String, Long> byName = new LinkedHashMap<>();
    for (Pair<String, Parameter> each : model.getBlock().getParameters()) {
      byName.put(each.getKey(), Handles.of(each.getKey(), each.getValue().getArray()));
    }
    return new NamedHandles(byName);
  }

  public static NamedHandles ofArrays(Map<String, NDArray> arrays) {
    Map<String, Long> byName = new LinkedHashMap<>();
    arrays.forEach((name, array) -> byName.put(name, Handles.of(name, array)));
    return new NamedHandles(byName);
  }
}
