package dev.gradwire.internal.jni;

import java.util.ArrayList;
import java.util.List;

/** What a forward pass changes: batch-norm statistics, and the buffers of TorchScript modules. */
public final class Buffers {

  public final List<Update> arrays = new ArrayList<>();
  public List<TorchScriptModule> modules = List.of();

  /**
   * Adds the arrays, each as its id and its counted replicas, and then the modules, each as its
   * prefix and its handle. Both lists come after their lengths.
   */
  void addTo(Words words, NativeWorker worker) {
    words.add(arrays.size());
    for (Update each : arrays) {
      words.add(worker.idOf(each));
      words.addCounted(each.name, each.weights);
    }
    words.add(modules.size());
    for (TorchScriptModule module : modules) {
      words.addText(module.prefix);
      words.add(module.block.getHandle());
    }
  }
}
