package dev.gradwire.internal.model;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.ParallelBlock;
import ai.djl.nn.Parameter;
import ai.djl.nn.transformer.TransformerEncoderBlock;
import ai.djl.training.ParameterStore;
import ai.djl.util.Pair;
import dev.gradwire.internal.djl.BlockFields;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Follows data through a block at full width, and records its parameters' axes in a graph. */
final class BlockWalker {
  private final WidthGraph graph;
  private final LayerRules rules;
  private final ParameterStore store;

  BlockWalker(WidthGraph graph, LayerRules rules, NDManager manager) {
    this.graph = graph;
    this.rules = rules;
    store = new ParameterStore(manager, false);
  }

  List<Flow> walk(Block block, List<Flow> inputs, String name) {
    Class<?> kind = BlockFields.kindOf(block);
    if (BlockFields.isPlainSequence(block)) {
      List<Flow> flows = inputs;
      for (Pair<String, Block> child : block.getChildren()) {
        flows = walk(child.getValue(), flows, name + "/" + child.getKey());
      }
      return flows;
    } else if (kind == ParallelBlock.class) {
      return parallel(block, inputs, name);
    } else if (kind == TransformerEncoderBlock.class) {
      return encoder(block.getChildren().values(), inputs, name);
    } else if (LayerRules.knows(block)) {
      List<Flow> outputs = Flow.of(block.forward(store, Flow.arrays(inputs), false));
      rules.apply(block, inputs, outputs, name);
      return outputs;
    } else if (block.getChildren().values().stream()
        .allMatch(each -> each.getParameters().isEmpty())) {
      return probe(block, inputs, name);
    }
    return new BlockTracer(graph, rules, block, name).trace(store, inputs);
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
    parameters.forEach(each -> all.add(graph.flowOf(each, store.getManager())));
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
