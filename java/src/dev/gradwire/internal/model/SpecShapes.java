package dev.gradwire.internal.model;

import dev.gradwire.internal.djl.LayerWidth;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.proto.ModelSpec;
import java.util.HashMap;
import java.util.Map;

/** The sizes that a valid spec gives its tensors at one rate. Immutable. */
final class SpecShapes {
  private final Map<String, Long> groups = new HashMap<>();
  private final Map<String, ModelSpec.Tensor> tensors = new HashMap<>();

  SpecShapes(ModelSpec spec, double rate) {
    for (ModelSpec.Group each : spec.getGroupsList()) {
      groups.put(
          each.getName(),
          each.getKind() == ModelSpec.Group.Kind.SCALED
              ? Native.keptWidth(each.getSize(), Math.max(1, each.getMultiple()), rate)
              : each.getSize());
    }
    spec.getTensorsList().forEach(each -> tensors.put(each.getName(), each));
  }

  /** A layer that the spec does not describe keeps its width, and is refused with its weights. */
  long widthOf(LayerWidth layer) {
    ModelSpec.Tensor tensor = tensors.get(layer.parameter);
    return tensor == null || tensor.getDimensionsCount() <= layer.axis
        ? layer.width
        : sizeOf(tensor.getDimensions(layer.axis));
  }

  /** Returns the number of values in the model. */
  long count() {
    return tensors.values().stream()
        .filter(each -> each.getRole() != ModelSpec.Tensor.Role.ALIAS)
        .mapToLong(
            each ->
                each.getDimensionsList().stream()
                    .mapToLong(this::sizeOf)
                    .reduce(1, (a, b) -> a * b))
        .sum();
  }

  private long sizeOf(ModelSpec.Dimension dimension) {
    return dimension.getPartsList().stream()
        .mapToLong(
            part ->
                part.getFactorsList().stream()
                    .mapToLong(
                        each -> groups.containsKey(each) ? groups.get(each) : Long.parseLong(each))
                    .reduce(1, (a, b) -> a * b))
        .sum();
  }
}
