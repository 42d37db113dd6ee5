package dev.gradwire;

import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.internal.model.Network;
import dev.gradwire.internal.model.SpecCheck;
import dev.gradwire.internal.model.SpecDeriver;
import dev.gradwire.proto.ModelSpec;
import java.util.ArrayList;
import java.util.List;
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
 * <p>A factory need not use its {@link Widths}. If it returns a network of fixed widths, such as
 * the model zoo's ResNetV1, Gradwire narrows the layers itself before they are initialized.
 *
 * <p>A server derives its spec, which takes the whole model's memory. A client never does. Safe for
 * concurrent use.
 */
public final class ScalableModel {
  private static final Logger logger = LoggerFactory.getLogger(ScalableModel.class);

  final Network network;
  private final ModelSpec given;
  private ModelSpec checked;
  private List<String> notes = List.of();

  private ScalableModel(Network network, ModelSpec given) {
    this.network = network;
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
    Objects.requireNonNull(factory, "factory");
    return new ScalableModel(
        new Network(factory.compose(Widths::new), known, DataType.FLOAT32), null);
  }

  /**
   * Returns the same for inputs of another type, such as tokens.
   *
   * @param type FLOAT32 by default
   * @return another model
   */
  public ScalableModel withInputType(DataType type) {
    return new ScalableModel(network.withInputType(Objects.requireNonNull(type, "type")), given);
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
        network, Native.parse(ModelSpec.parser(), Native.parseModelSpec(Native.utf8(text))));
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
   * Says what keeps its full width for every client, and why. It also says if nothing narrows, or
   * so little that the smallest sub-model is more than half of the whole.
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
      List<String> found = new ArrayList<>();
      if (spec == null) {
        spec = SpecDeriver.derive(network, found);
      }
      SpecDeriver.noteOnSize(spec).ifPresent(found::add);
      notes = List.copyOf(found);
      notes.forEach(note -> logger.warn("{}", note));
      SpecCheck.run(network, spec);
      checked = spec;
    }
    return checked;
  }
}
