package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.nn.Parameter;
import ai.djl.training.initializer.Initializer;
import ai.djl.util.Pair;
import dev.gradwire.internal.jni.NamedHandles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.TensorFiles;
import dev.gradwire.internal.jni.TorchScriptModule;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** Gives a model the weights that the core has read from a checkpoint. */
public final class WeightLoader {
  private WeightLoader() {}

  /** The block need not be initialized. If a weight is missing or does not fit, none changes. */
  public static void load(long weights, Model model) {
    // A shared parameter has several names, and a checkpoint has the first.
    Map<Parameter, String> names = new LinkedHashMap<>();
    for (Pair<String, Parameter> each : model.getBlock().getParameters()) {
      names.putIfAbsent(each.getValue(), each.getKey());
    }
    try (NDManager waiting = model.getNDManager().newSubManager()) {
      Map<String, NDArray> arrays = new LinkedHashMap<>();
      names.forEach(
          (parameter, name) -> arrays.put(name, arrayOf(parameter, name, weights, waiting)));
      List<TorchScriptModule> modules = ParameterTable.modulesOf(model.getBlock());
      Native.assignWeights(
          weights,
          NamedHandles.ofArrays(arrays),
          Native.utf8(modules.stream().map(each -> each.prefix).collect(Collectors.toList())),
          modules.stream().mapToLong(each -> each.block.getHandle()).toArray());
      names.forEach((parameter, name) -> give(parameter, arrays.get(name), model.getNDManager()));
    }
  }

  private static NDArray arrayOf(
      Parameter parameter, String name, long weights, NDManager manager) {
    if (parameter.isInitialized()) {
      return parameter.getArray();
    }
    NDArray stored = TensorFiles.adopt(manager, Native.weightNamed(weights, Native.utf8(name)));
    return parameter.getShape() == null || parameter.getShape().equals(stored.getShape())
        ? stored
        : manager.zeros(parameter.getShape()); // The core then names both shapes.
  }

  /** DJL takes an array for a parameter that has a shape only from an initializer. */
  private static void give(Parameter parameter, NDArray array, NDManager owner) {
    if (parameter.isInitialized()) {
      return;
    }
    NDScope.unregister(array);
    array.attach(owner);
    Initializer own = parameter.getInitializer();
    parameter.setShape(array.getShape());
    parameter.setInitializer((manager, shape, type) -> array);
    parameter.initialize(owner, array.getDataType());
    parameter.setInitializer(own);
  }
}
