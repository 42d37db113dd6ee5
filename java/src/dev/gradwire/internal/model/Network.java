package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.training.ParameterStore;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.djl.BlockFields;
import dev.gradwire.internal.djl.LayerWidth;
import dev.gradwire.proto.ModelSpec;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Builds a federated model at any width, and makes inputs for it. A factory that takes its widths
 * from {@code Widths.of} is left to it. Any other has its layers resized before they are
 * initialized. Immutable.
 */
public final class Network {
  /** A rate at which every group has just its multiple. */
  static final double TINY = 1e-9;

  static final String SAME_LAYERS = "the factory must make the same layers at every width";

  private final Function<WidthCalls, Block> factory;
  private final Shape[] inputShapes;
  private final DataType inputType;

  public Network(Function<WidthCalls, Block> factory, Shape[] inputShapes, DataType inputType) {
    this.factory = factory;
    this.inputShapes = inputShapes;
    this.inputType = inputType;
  }

  public Network withInputType(DataType type) {
    return new Network(factory, inputShapes, type);
  }

  /** Returns an initialized model, for the caller to close. */
  public Model build(ModelSpec spec, double rate) {
    SpecShapes shapes = new SpecShapes(spec, rate);
    return build(draft(rate, spec.getFullWidthCallsList()), shapes::widthOf);
  }

  /** The same, where {@code widths} has those of the layers, in case they are to be resized. */
  Model build(Draft draft, ToLongFunction<LayerWidth> widths) {
    if (!draft.calls.isExact()) {
      List<LayerWidth> full = draft.calls.mayRaise() ? draft(1, Set.of()).layers() : draft.layers();
      List<LayerWidth> own = draft.layersLike(full);
      for (int i = 0; i < own.size(); i++) {
        own.get(i).set(widths.applyAsLong(own.get(i)), full.get(i));
      }
    }
    return initialize(draft);
  }

  /** The same, with the widths that the factory gave. */
  Model initialize(Draft draft) {
    Model model = Model.newInstance("federated");
    try {
      blocksOf(draft.block).filter(BlockFields::isRecurrent).forEach(BlockFields::orderForLibTorch);
      model.setBlock(draft.block);
      draft.block.initialize(model.getNDManager(), DataType.FLOAT32, inputShapes);
      return model;
    } catch (RuntimeException | Error e) {
      model.close();
      throw e;
    }
  }

  /**
   * Runs the factory. One that multiplies by the rate may round a width down to 0 and throw, and is
   * then run again with a larger multiplier.
   */
  Draft draft(double rate, Collection<Integer> fullWidthCalls) {
    for (WidthCalls calls = new WidthCalls(rate, fullWidthCalls); ; calls = calls.raised()) {
      try {
        return new Draft(factory.apply(calls), calls);
      } catch (RuntimeException e) {
        if (!calls.mayRaise()) {
          throw e;
        }
      }
    }
  }

  /** Returns random inputs. Integers are 0 or 1, which any vocabulary has. */
  NDList sample(NDManager manager) {
    NDList inputs = new NDList();
    for (Shape each : inputShapes) {
      inputs.add(manager.randomUniform(0, 2, each).toType(inputType, false));
    }
    return inputs;
  }

  /** Evaluates a model on random inputs, and returns the shapes of its outputs. */
  List<Shape> tryOut(Model model) {
    NDManager manager = model.getNDManager();
    ParameterStore store = new ParameterStore(manager, false);
    return List.of(model.getBlock().forward(store, sample(manager), false).getShapes());
  }

  static Map<String, Shape> shapesOf(Model model) {
    Map<String, Shape> shapes = new HashMap<>();
    model
        .getBlock()
        .getParameters()
        .forEach(each -> shapes.put(each.getKey(), each.getValue().getArray().getShape()));
    return shapes;
  }

  /** Returns a block and all that are inside it. */
  public static Stream<Block> blocksOf(Block block) {
    return Stream.concat(
        Stream.of(block), block.getChildren().values().stream().flatMap(Network::blocksOf));
  }

  /** A block as the factory returned it. */
  static final class Draft {
    final Block block;
    final WidthCalls calls;

    private Draft(Block block, WidthCalls calls) {
      this.block = block;
      this.calls = calls;
    }

    List<LayerWidth> layers() {
      return LayerWidth.allOf(block);
    }

    /** Returns its layers, which must match those of the full model one for one. */
    List<LayerWidth> layersLike(List<LayerWidth> full) {
      List<LayerWidth> own = layers();
      if (!namesOf(own).equals(namesOf(full))) {
        throw new GradwireException(SAME_LAYERS);
      }
      return own;
    }

    private static List<String> namesOf(List<LayerWidth> layers) {
      return layers.stream().map(each -> each.parameter).collect(Collectors.toList());
    }
  }
}
