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

  /** Adds the arrays' handles and then the modules', each after their number. */
  void addTo(Words words) {
    int counted = words.length;
    words.add(0);
    for (Update each : arrays) {
      words.addHandles(each.name, each.weights);
    }
    words.array[counted] = words.length - counted - 1;
    words.add(modules.size());
    for (TorchScriptModule module : modules) {
      words.add(module.handle());
    }
  }
}
