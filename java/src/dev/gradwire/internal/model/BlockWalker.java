package dev.gradwire.internal.model;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.ParallelBlock;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Convolution;
import ai.djl.nn.core.Embedding;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.nn.transformer.TransformerEncoderBlock;
import ai.djl.training.ParameterStore;
import ai.djl.util.Pair;
import dev.gradwire.StaticBatchNorm;
import dev.gradwire.internal.djl.BlockFields;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Follows data through a block at full width, and records its parameters' axes in a graph. */
final class BlockWalker {
  private final WidthGraph graph;
  private final ParameterStore store;

  /** The rows of the first embedding. */
  Axis vocabulary;

  BlockWalker(WidthGraph graph, NDManager manager) {
    this.graph = graph;
    store = new ParameterStore(manager, false);
  }

  List<Flow> walk(Block block, List<Flow> inputs, String name) {
    Class<?> kind = BlockFields.kindOf(block);
    if (kind == SequentialBlock.class && !((SequentialBlock) block).isReturnIntermediate()) {
      List<Flow> flows = inputs;
      for (Pair<String, Block> child : block.getChildren()) {
        flows = walk(child.getValue(), flows, name + "/" + child.getKey());
      }
      return flows;
    } else if (kind == ParallelBlock.class) {
      return parallel(block, inputs, name);
    } else if (kind == TransformerEncoderBlock.class) {
      return encoder(block.getChildren().values(), inputs, name);
    } else if (block.getChildren().values().stream()
        .allMatch(each -> each.getParameters().isEmpty())) {
      return leaf(kind, block, inputs, name);
    }
    List<Flow> outputs = Flow.of(block.forward(store, Flow.arrays(inputs), false));
    if (kind == ScaledDotProductAttentionBlock.class) {
      attention((ScaledDotProductAttentionBlock) block, inputs, outputs.get(0), name);
    } else {
      for (Flow input : inputs) {
        input.axes.forEach(each -> each.freeze(name + ", which is a block of an unknown kind"));
      }
    }
    return outputs;
  }

  private List<Flow> leaf(Class<?> kind, Block block, List<Flow> inputs, String name) {
    boolean norm =
        kind == BatchNorm.class || kind == StaticBatchNorm.class || kind == LayerNorm.class;
    boolean embedding = kind == IdEmbedding.class || kind == Embedding.class;
    if (!norm && !embedding && kind != Linear.class && kind != Convolution.class) {
      return probe(block, inputs, name);
    }
    List<Parameter> parameters = block.getDirectParameters().values();
    Flow input = inputs.get(0);
    Flow output = Flow.of(block.forward(store, Flow.arrays(inputs), false)).get(0);
    if (kind == Convolution.class) {
      convolution((Convolution) block, input, output, name);
      return List.of(output);
    }
    Collections.copy(output.axes, input.axes);
    int last = output.axes.size() - 1;
    if (embedding) {
      Axis rows = graph.newAxis(parameters.get(0), 0, 1);
      rows.freeze(name + ", which looks its rows up by number");
      vocabulary = vocabulary == null ? rows : vocabulary;
      output.axes.set(last, graph.newAxis(parameters.get(0), 1, 1));
      graph.assign(parameters.get(0), List.of(rows, output.last()));
    } else if (kind == LayerNorm.class) {
      int first = last + 1 - parameters.get(0).getArray().getShape().dimension();
      parameters.forEach(each -> graph.assign(each, input.axes.subList(first, last + 1)));
    } else if (norm) {
      int axis = kind == BatchNorm.class ? BlockFields.axisOf((BatchNorm) block) : 1;
      parameters.forEach(
          each -> graph.assign(each, List.of(input.axes.get(Math.floorMod(axis, last + 1)))));
    } else {
      output.axes.set(last, project(block, input.last(), 1));
    }
    return List.of(output);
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
  }

  /** Its children are attention, a norm, the feed-forward block and a norm. */
  private List<Flow> encoder(List<Block> children, List<Flow> inputs, String name) {
    List<Flow> flows = inputs;
    for (int i = 0; i < children.size(); i++) {
      flows = walk(children.get(i), flows, name);
      if (i % 2 == 0) {
        inputs.get(0).last().join(flows.get(0).last(), name);
      }
    }
    return flows;
  }

  private List<Flow> parallel(Block block, List<Flow> inputs, String name) {
    List<Flow> all = new ArrayList<>();
    List<Integer> ends = new ArrayList<>(List.of(0));
    for (Pair<String, Block> child : block.getChildren()) {
      all.addAll(walk(child.getValue(), inputs, name + "/" + child.getKey()));
      ends.add(all.size());
    }

    Function<List<NDList>, NDList> combine = BlockFields.functionOf((ParallelBlock) block);
    return FunctionProbe.run(
        arrays ->
            combine.apply(
                IntStream.range(1, ends.size())
                    .mapToObj(i -> arrays.subNDList(ends.get(i - 1), ends.get(i)))
                    .collect(Collectors.toList())),
        all,
        name);
  }

  /**
   * Its parameters, if it has any, count as further inputs: a position table is one more addend.
   */
  private List<Flow> probe(Block block, List<Flow> inputs, String name) {
    List<Parameter> parameters = block.getDirectParameters().values();
    List<Flow> all = new ArrayList<>(inputs);
    for (Parameter each : parameters) {
      Flow flow =
          new Flow(
              store
                  .getManager()
                  .zeros(each.getArray().getShape())
                  .addi(each.getArray().stopGradient()));
      for (int axis = 0; axis < flow.axes.size(); axis++) {
        flow.axes.set(axis, graph.newAxis(each, axis, 1));
      }
      graph.assign(each, flow.axes);
      all.add(flow);
    }
    return FunctionProbe.run(
        arrays -> {
          ParameterStore replaced =
              new ParameterStore(store.getManager(), false) {
                @Override
                public NDArray getValue(Parameter parameter, Device device, boolean training) {
                  return parameter == null
                      ? null
                      : arrays.get(inputs.size() + parameters.indexOf(parameter));
                }
              };
          return block.forward(replaced, arrays.subNDList(0, inputs.size()), false);
        },
        all,
        name);
  }
}
