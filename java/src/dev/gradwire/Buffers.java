package dev.gradwire;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;

/** What a forward pass changes: batch-norm statistics, and the buffers of TorchScript modules. */
final class Buffers {
  /** For a run that neither checks gradients nor saves. */
  static final Supplier<Buffers> NONE = constant(new Buffers());

  final List<Update> arrays = new ArrayList<>();
  List<TorchScriptModule> modules = List.of();

  private static Supplier<Buffers> constant(Buffers buffers) {
    return () -> buffers;
  }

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
      words.add(module.handle());
    }
  }
}
