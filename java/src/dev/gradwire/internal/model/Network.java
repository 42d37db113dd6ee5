package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import dev.gradwire.StaticBatchNorm;
import dev.gradwire.proto.ModelSpec;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.stream.Stream;

/** Builds a federated model at any width, and makes inputs for it. Immutable. */
public final class Network {
  /** The user's factory. */
  public interface Factory {
    /** Adds to {@code asked} the full width of each call of {@code Widths.of}. */
    Block make(double rate, Collection<Integer> fullWidthCalls, List<Integer> asked);
  }

  private final Factory factory;
  private final Shape[] inputShapes;
  private final DataType inputType;

  public Network(Factory factory, Shape[] inputShapes, DataType inputType) {
    this.factory = factory;
    this.inputShapes = inputShapes;
    this.inputType = inputType;
  }

  public Network withInputType(DataType type) {
    return new Network(factory, inputShapes, type);
  }

  /** Returns an initialized model, for the caller to close. */
  Model build(double rate, Collection<Integer> fullWidthCalls, List<Integer> asked) {
    Model model = Model.newInstance("federated");
    try {
      model.setBlock(factory.make(rate, fullWidthCalls, asked));
      model.getBlock().initialize(model.getNDManager(), DataType.FLOAT32, inputShapes);
      return model;
    } catch (RuntimeException | Error e) {
      model.close();
      throw e;
    }
  }

  public Model build(ModelSpec spec, double rate) {
    return build(rate, spec.getFullWidthCallsList(), new ArrayList<>());
  }

  /** Returns random inputs. Integers are 0 or 1, which any vocabulary has. */
  NDList sample(NDManager manager) {
    NDList inputs = new NDList();
    for (Shape each : inputShapes) {
      inputs.add(manager.randomUniform(0, 2, each).toType(inputType, false));
    }
    return inputs;
  }

  public static Stream<StaticBatchNorm> staticNorms(Block block) {
    return block instanceof StaticBatchNorm
        ? Stream.of((StaticBatchNorm) block)
        : block.getChildren().values().stream().flatMap(Network::staticNorms);
  }
}
