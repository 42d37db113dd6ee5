package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.util.Pair;
import dev.gradwire.internal.jni.NamedHandles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.TorchScriptModule;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;

/** Gives a model the weights of a checkpoint. */
public final class WeightLoader {
  private WeightLoader() {}

  /**
   * Initializes the block if it needs that. Only then does it learn such things as a norm's axes.
   */
  public static void initialize(Model model, Shape... inputShapes) {
    Block block = model.getBlock();
    if (block.getParameters().values().stream().allMatch(Parameter::isInitialized)) {
      return;
    }
    if (inputShapes.length == 0) {
      throw new IllegalArgumentException(
          "the model's block is not initialized, so give the shapes of its inputs too");
    }
    block.initialize(model.getNDManager(), model.getDataType(), inputShapes);
  }

  /** If a weight is missing or does not fit, none changes. */
  public static void load(byte[] files, byte[] path, boolean ema, String prefix, Block block) {
    // A shared parameter has several names, and a checkpoint has the first.
    Set<Parameter> seen = new HashSet<>();
    Map<String, NDArray> arrays = new LinkedHashMap<>();
    for (Pair<String, Parameter> each : block.getParameters()) {
      if (seen.add(each.getValue())) {
        arrays.put(each.getKey(), each.getValue().getArray());
      }
    }
    List<TorchScriptModule> modules = ParameterTable.modulesOf(block);
    Native.loadWeights(
        files,
        path,
        ema,
        Native.utf8(prefix),
        NamedHandles.ofArrays(arrays),
        Native.utf8(modules.stream().map(each -> each.prefix).collect(Collectors.toList())),
        modules.stream().mapToLong(each -> each.block.getHandle()).toArray());
  }
}
