package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.nn.Parameter;
import ai.djl.training.ParameterStore;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.jni.NamedHandles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.proto.ModelSpec;

/**
 * The permutation test: with every scaled group in a random order, a model must compute what it did
 * before. It also checks that the factory and the spec agree on the shapes at narrower rates.
 */
public final class SpecCheck {
  private static final double TOLERANCE = 1e-3;

  private SpecCheck() {}

  public static void run(Network model, ModelSpec spec) {
    ModelSpec.Builder all = spec.toBuilder();
    all.getTensorsBuilderList().stream()
        .filter(each -> each.getRole() == ModelSpec.Tensor.Role.LOCAL)
        .forEach(each -> each.setRole(ModelSpec.Tensor.Role.FROZEN));
    byte[] sent = all.build().toByteArray();
    try (Model full = model.build(spec, 1)) {
      NDManager manager = full.getNDManager();
      full.getBlock().getParameters().values().forEach(each -> disturb(each, manager));
      NamedHandles handles = NamedHandles.of(full);
      for (double rate : new double[] {0.3, 0.5}) {
        try (Model narrow = model.build(spec, rate)) {
          NamedHandles targets = NamedHandles.of(narrow);
          if (!targets.names.equals(handles.names)) {
            throw new GradwireException(Network.SAME_LAYERS);
          }
          Native.cutAtRandom(sent, handles, rate, targets);
        }
      }

      NDList inputs = model.sample(manager);
      NDList before = full.getBlock().forward(new ParameterStore(manager, false), inputs, false);
      Native.cutAtRandom(sent, handles, 1, handles);
      NDList after = full.getBlock().forward(new ParameterStore(manager, false), inputs, false);
      for (int i = 0; i < before.size(); i++) {
        NDArray expected = before.get(i).toType(DataType.FLOAT32, false);
        float apart = expected.sub(after.get(i)).abs().max().getFloat();
        if (!(apart <= TOLERANCE * expected.abs().max().getFloat())) {
          throw new GradwireException(
              "the model's spec fails the permutation test: reordering its groups moves an output"
                  + " by "
                  + apart
                  + ". Some axes that must share a group do not. Correct it, and give it to"
                  + " ScalableModel.withSpec:\n"
                  + Native.text(Native.modelSpecText(spec.toByteArray())));
        }
      }
    }
  }

  /** Biases and norms start with all their elements equal, which would hide a mistake. */
  private static void disturb(Parameter parameter, NDManager manager) {
    NDArray array = parameter.getArray();
    if (array.getDataType().isFloating() && array.min().contentEquals(array.max())) {
      float spread = array.getShape().dimension() > 1 ? 0.05f : 0.4f;
      array.stopGradient().addi(manager.randomUniform(-spread, spread, array.getShape()));
    }
  }
}
