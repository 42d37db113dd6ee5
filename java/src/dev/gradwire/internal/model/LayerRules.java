package dev.gradwire.internal.model;

import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.convolutional.Convolution;
import ai.djl.nn.core.Embedding;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import dev.gradwire.StaticBatchNorm;
import dev.gradwire.internal.djl.BlockFields;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.function.IntFunction;

/** What each kind of layer does with the axes of its inputs, recorded in a graph. */
final class LayerRules {
  private static final Set<Class<?>> KINDS =
      Set.of(
          Linear.class,
          Convolution.class,
          BatchNorm.class,
          StaticBatchNorm.class,
          LayerNorm.class,
          Embedding.class,
          IdEmbedding.class);

  private final WidthGraph graph;

  /** The rows of the first embedding. */
  Axis vocabulary;

  LayerRules(WidthGraph graph) {
    this.graph = graph;
  }

  static boolean knows(Block block) {
    return KINDS.contains(BlockFields.kindOf(block))
        || BlockFields.isRecurrent(block)
        || BlockFields.attentionOf(block) != null;
  }

  static boolean isEmbedding(Block layer) {
    return layer instanceof IdEmbedding || layer instanceof Embedding;
  }

  /** Gives axes to the parameters of a layer that it {@link #knows}, and to its fixed outputs. */
  void apply(Block layer, List<Flow> inputs, List<Flow> outputs, String name) {
    Class<?> kind = BlockFields.kindOf(layer);
    List<Parameter> parameters = layer.getDirectParameters().values();
    Flow input = inputs.get(0);
    Flow output = outputs.get(0);
    int last = output.axes.size() - 1;
    if (BlockFields.isRecurrent(layer)) {
      recurrent(layer, inputs, outputs, name);
    } else if (BlockFields.attentionOf(layer) != null) {
      attention(BlockFields.attentionOf(layer), inputs, output, name);
    } else if (kind == Convolution.class) {
      convolution((Convolution) layer, input, output, name);
    } else if (isEmbedding(layer)) {
      input.freeze(name + ", which takes it for the numbers of rows");
      Axis rows = graph.newAxis(parameters.get(0), 0, 1);
      rows.freeze(name + ", which looks its rows up by number");
      vocabulary = vocabulary == null ? rows : vocabulary;
      output.axes.set(last, graph.newAxis(parameters.get(0), 1, 1));
      graph.assign(parameters.get(0), List.of(rows, output.last()));
    } else {
      Collections.copy(output.axes, input.axes);
      if (kind == Linear.class) {
        output.axes.set(last, project(layer, input.last(), 1));
      } else if (kind == LayerNorm.class) {
        int first = last + 1 - parameters.get(0).getArray().getShape().dimension();
        parameters.forEach(each -> graph.assign(each, input.axes.subList(first, last + 1)));
      } else {
        int axis = kind == BatchNorm.class ? BlockFields.axisOf((BatchNorm) layer) : 1;
        parameters.forEach(
            each -> graph.assign(each, List.of(input.axes.get(Math.floorMod(axis, last + 1)))));
      }
    }
  }

  /** For a weight of outputs by inputs, and any bias. Returns the axis of its outputs. */
  private Axis project(Block layer, Axis in, long heads) {
    return assign(layer, graph.newAxis(layer.getDirectParameters().valueAt(0), 0, heads), in);
  }

  private Axis assign(Block layer, Axis out, Axis in) {
    List<Parameter> parameters = layer.getDirectParameters().values();
    graph.assign(parameters.get(0), List.of(out, in));
    parameters.stream().skip(1).forEach(bias -> graph.assign(bias, List.of(out)));
    return out;
  }

  private void convolution(Convolution layer, Flow input, Flow output, String name) {
    Axis channels = input.axes.get(1);
    input.axes.stream()
        .filter(each -> each != channels)
        .forEach(each -> each.freeze(name + ", which slides along it"));
    if (layer.getGroups() == 1) {
      output.axes.set(1, project(layer, channels, 1));
    } else if (layer.getGroups() == layer.getFilters()
        && layer.getGroups() == input.array.size(1)) {
      output.axes.set(1, assign(layer, channels, Axis.fixed(1)));
    } else {
      channels.freeze(name + ", which is a grouped convolution");
    }
  }

  private void attention(
      ScaledDotProductAttentionBlock block, List<Flow> inputs, Flow output, String name) {
    int heads = BlockFields.headsOf(block);
    IntFunction<Flow> keyQueryValue = i -> inputs.get(inputs.size() < 3 ? 0 : i);
    for (Flow input : inputs) {
      input.axes.subList(0, 2).forEach(each -> each.freeze(name + ", which attends along it"));
    }
    project(block.getKeyProjection(), keyQueryValue.apply(0).last(), heads)
        .join(project(block.getQueryProjection(), keyQueryValue.apply(1).last(), heads), name);
    Axis values = project(block.getValueProjection(), keyQueryValue.apply(2).last(), heads);
    output.axes.set(2, project(block.getResultProjection(), values, 1));
    graph.shareWidth(
        List.of(
            output.last(),
            keyQueryValue.apply(0).last(),
            keyQueryValue.apply(1).last(),
            keyQueryValue.apply(2).last()),
        heads,
        name);
  }

  /**
   * One group serves every layer and direction, since the state holds them all in one array. The
   * gates are parts and not a product, which a scheme might take for attention's heads.
   */
  private void recurrent(Block layer, List<Flow> inputs, List<Flow> outputs, String name) {
    Parameter first = layer.getDirectParameters().valueAt(1);
    long size = first.getArray().size(1);
    Axis state = graph.newAxis(first, 1, 1);
    Axis gates = state.repeat(first.getArray().size(0) / size);
    Axis directions = state.repeat(outputs.get(0).array.size(2) / size);
    for (Parameter each : layer.getDirectParameters().values()) {
      if (each.getType() == Parameter.Type.BIAS) {
        graph.assign(each, List.of(gates));
      } else if (each.getName().contains("_h2h_")) {
        graph.assign(each, List.of(gates, state));
      } else {
        graph.assign(
            each,
            List.of(gates, each.getName().contains("_0_") ? inputs.get(0).last() : directions));
      }
    }
    for (Flow input : inputs) {
      input.axes.subList(0, 2).forEach(each -> each.freeze(name + ", which steps along it"));
    }
    // A first state that no layer made, such as zeros, has no positions to agree with.
    inputs.stream()
        .skip(1)
        .filter(each -> each.last().isOfInterest())
        .forEach(each -> state.join(each.last(), name));
    outputs.forEach(each -> each.axes.set(2, state));
    outputs.get(0).axes.set(2, directions);
  }
}
