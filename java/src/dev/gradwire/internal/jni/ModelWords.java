package dev.gradwire.internal.jni;

import dev.gradwire.GradwireException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Every tensor of a model, for saving or resuming. For each name the words hold a parameter's
 * native id, whether it is a buffer, and its counted replicas; or {@code MODULE} and a module's
 * handle.
 */
public final class ModelWords {
  private static final long MODULE = -1;

  public final List<String> names = new ArrayList<>();
  final Words words = new Words();

  /** The same object for as long as a parameter keeps its array. */
  public final Map<String, Update> arraysByName = new HashMap<>();

  public void addParameter(String name, Update arrays, boolean isBuffer, NativeWorker worker) {
    if (arraysByName.put(name, arrays) != null) {
      throw new GradwireException(
          Handles.about(
              name, "another has the same name, so a checkpoint could not tell them apart"));
    }
    names.add(name);
    words.add(worker.idOf(arrays));
    words.add(isBuffer ? 1 : 0);
    words.addCounted(name, arrays.weights);
  }

  public void addModule(TorchScriptModule module) {
    names.add(module.prefix);
    words.add(MODULE);
    words.add(module.block.getHandle());
  }
}
