package dev.gradwire;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import dev.gradwire.proto.ModelSpec;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A network that can be built at any width.
 *
 * <pre>{@code
 * ScalableModel model = ScalableModel.of(
 *     widths -> new SequentialBlock()
 *         .add(Linear.builder().setUnits(widths.of(256)).build())
 *         .add(widths.scaler())
 *         .add(Activation.reluBlock())
 *         .add(Linear.builder().setUnits(10).build()),
 *     new Shape(1, 784));
 * }</pre>
 *
 * <p>A server derives its spec, which takes the whole model's memory. A client never does. Safe for
 * concurrent use.
 */
public final class ScalableModel {
  private static final Logger logger = LoggerFactory.getLogger(ScalableModel.class);

  private final Function<Widths, Block> factory;
  private final Shape[] inputShapes;
  private final DataType inputType;
  private final ModelSpec given;
  private ModelSpec checked;
  private List<String> notes = List.of();

  private ScalableModel(
      Function<Widths, Block> factory, Shape[] inputShapes, DataType inputType, ModelSpec given) {
    this.factory = factory;
    this.inputShapes = inputShapes;
    this.inputType = inputType;
    this.given = given;
  }

  /**
   * Describes a network.
   *
   * @param factory returns a new block, with the same layers whatever the widths
   * @param inputShapes those of one batch
   * @return the model
   */
  public static ScalableModel of(Function<Widths, Block> factory, Shape... inputShapes) {
    NativeLoader.load();
    Shape[] known =
        Stream.of(inputShapes)
            .map(each -> each.head() < 0 ? Shape.update(each, 0, 1) : each)
            .toArray(Shape[]::new);
    return new ScalableModel(
        Objects.requireNonNull(factory, "factory"), known, DataType.FLOAT32, null);
  }

  /**
   * Returns the same for inputs of another type, such as tokens.
   *
   * @param type FLOAT32 by default
   * @return another model
   */
  public ScalableModel withInputType(DataType type) {
    return new ScalableModel(factory, inputShapes, Objects.requireNonNull(type, "type"), given);
  }

  /**
   * Returns the same with a spec that is given by hand. It is tested as a derived one is.
   *
   * @param text as {@link #getSpec} gives it
   * @return another model
   * @throws GradwireException naming a line that is wrong
   */
  public ScalableModel withSpec(String text) {
    return new ScalableModel(
        factory,
        inputShapes,
        inputType,
        Native.parse(ModelSpec.parser(), Native.parseModelSpec(Native.utf8(text))));
  }

  /**
   * Returns the spec, which has passed the permutation test.
   *
   * @return its text form
   * @throws GradwireException if it does not pass
   */
  public String getSpec() {
    return Native.text(Native.modelSpecText(spec().toByteArray()));
  }

  /**
   * Says what could not be understood, and so keeps its full width for every client.
   *
   * @return a sentence for each such part. They are also logged.
   */
  public synchronized List<String> getNotes() {
    spec();
    return notes;
  }

  synchronized ModelSpec spec() {
    if (checked == null) {
      ModelSpec spec = given;
      if (spec == null) {
        SpecDeriver deriver = new SpecDeriver(this);
        spec = deriver.derive();
        notes = List.copyOf(deriver.notes);
        notes.forEach(note -> logger.warn("{}", note));
      }
      SpecCheck.run(this, spec);
      checked = spec;
    }
    return checked;
  }

  /** Returns an initialized model, for the caller to close. */
  Model build(Widths widths) {
    Model model = Model.newInstance("federated");
    try {
      model.setBlock(factory.apply(widths));
      model.getBlock().initialize(model.getNDManager(), DataType.FLOAT32, inputShapes);
      return model;
    } catch (RuntimeException | Error e) {
      model.close();
      throw e;
    }
  }

  Model build(ModelSpec spec, double rate) {
    return build(new Widths(rate, spec.getFullWidthCallsList()));
  }

  /** Returns random inputs. Integers are 0 or 1, which any vocabulary has. */
  NDList sample(NDManager manager) {
    NDList inputs = new NDList();
    for (Shape each : inputShapes) {
      inputs.add(manager.randomUniform(0, 2, each).toType(inputType, false));
    }
    return inputs;
  }

  static NamedHandles handlesOf(Model model) {
    Map<String, NDArray> arrays = new LinkedHashMap<>();
    model
        .getBlock()
        .getParameters()
        .forEach(each -> arrays.put(each.getKey(), each.getValue().getArray()));
    return new NamedHandles(arrays);
  }
}
