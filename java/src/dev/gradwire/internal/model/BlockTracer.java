package dev.gradwire.internal.model;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.training.ParameterStore;
import dev.gradwire.internal.djl.ArrayCall;
import dev.gradwire.internal.djl.ArraySpy;
import dev.gradwire.internal.djl.BlockFields;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * Follows data through a block that calls its layers from code of its own, one operator at a time.
 * A layer's operator is known by its parameters, and any other is probed. Serves one trace.
 */
final class BlockTracer {
  private static final Set<String> OF_LAYERS =
      Set.of(
          "linear",
          "convolution",
          "batchNorm",
          "layerNorm",
          "embedding",
          "gatherNd",
          "lstm",
          "gru",
          "rnn");
  private static final Set<String> PRODUCTS = Set.of("matMul", "dot", "batchMatMul", "batchDot");

  /** The methods that give no array, and neither read nor write the elements. */
  private static final String HARMLESS =
      "get(Shape|DataType|Device|Manager|Name|Uid|SparseFormat)|size"
          + "|is(Scalar|Empty|Sparse|Released)|hasGradient|set(Name|RequiresGradient)"
          + "|attach|tempAttach|detach|returnResource|close|hashCode|toString";

  private final WidthGraph graph;
  private final LayerRules rules;
  private final Block block;
  private final String name;
  private final Map<NDArray, Flow> flows = new IdentityHashMap<>();
  private final Map<NDArray, Parameter> parameters = new IdentityHashMap<>();

  /** The layer that each parameter's array belongs to, if there is a rule for it. */
  private final Map<NDArray, Block> layers = new IdentityHashMap<>();

  /** The attention that each projection is a part of, and its latest input. */
  private final Map<Block, ScaledDotProductAttentionBlock> attentions = new IdentityHashMap<>();

  private final Map<Block, Flow> projected = new IdentityHashMap<>();

  BlockTracer(WidthGraph graph, LayerRules rules, Block block, String name) {
    this.graph = graph;
    this.rules = rules;
    this.block = block;
    this.name = name;
    block.getParameters().values().forEach(each -> parameters.put(each.getArray(), each));
    Network.blocksOf(block).filter(LayerRules::knows).forEach(this::register);
  }

  /** If the block cannot be traced, its inputs and parameters keep their full widths. */
  List<Flow> trace(ParameterStore store, List<Flow> inputs) {
    try {
      NDList copies = new NDList();
      for (Flow each : inputs) {
        copies.add(each.array.duplicate()); // The block may work in place.
        remember(copies.get(copies.size() - 1), each);
      }
      return flowsOf(new ArraySpy(this::observe).forward(block, store, copies));
    } catch (RuntimeException e) {
      String cause = name + ", which cannot be traced (" + e + ")";
      inputs.forEach(each -> each.freeze(cause));
      for (Parameter each : block.getParameters().values()) {
        graph.flowOf(each, store.getManager()).freeze(cause);
      }
      return Flow.of(block.forward(store, Flow.arrays(inputs), false));
    }
  }

  private void register(Block layer) {
    layer.getDirectParameters().values().forEach(each -> layers.put(each.getArray(), layer));
    ScaledDotProductAttentionBlock attention = BlockFields.attentionOf(layer);
    if (attention != null) {
      attention.getChildren().values().forEach(each -> attentions.put(each, attention));
    }
  }

  private Object observe(ArrayCall call) {
    NDList arrays = call.arrays();
    String where = call.name() + " in " + name;
    if (!call.returnsArrays()) {
      if (!call.name().matches(HARMLESS)) {
        flowsOf(arrays).forEach(each -> each.freeze(where + ", whose use of it is not understood"));
      }
      return call.run();
    }
    Block layer =
        arrays.stream().map(layers::get).filter(each -> each != null).findFirst().orElse(null);
    if (layer != null && isOperatorOf(layer, call)) {
      arrays.removeIf(each -> layers.get(each) == layer);
      List<Flow> inputs = flowsOf(arrays);
      Object result = call.run();
      List<Flow> outputs = Flow.of(ArrayCall.listOf(result));
      applyRule(layer, inputs, outputs);
      outputs.forEach(each -> flows.put(each.array, each));
      return result;
    }
    // The probe comes first, since the call may change its inputs.
    List<Flow> found = probe(call, flowsOf(arrays), where);
    Object result = call.run();
    for (int i = 0; i < found.size(); i++) {
      remember(ArrayCall.listOf(result).get(i), found.get(i));
    }
    return result;
  }

  /** A block may also hand a layer's parameters to an operator itself, as with tied weights. */
  private boolean isOperatorOf(Block layer, ArrayCall call) {
    long own = call.arrays().stream().filter(each -> layers.get(each) == layer).count();
    return OF_LAYERS.contains(call.name())
        && own == layer.getDirectParameters().size()
        && LayerRules.isEmbedding(layer) == Set.of("embedding", "gatherNd").contains(call.name());
  }

  /**
   * Inside attention every axis counts as fixed, until its last projection has the rule applied.
   */
  private void applyRule(Block layer, List<Flow> inputs, List<Flow> outputs) {
    ScaledDotProductAttentionBlock attention = attentions.get(layer);
    if (attention == null) {
      rules.apply(layer, inputs, outputs, name);
    } else if (layer != attention.getResultProjection()) {
      projected.put(layer, inputs.get(0));
    } else {
      List<Flow> keyQueryValue =
          List.of(
              projected.get(attention.getKeyProjection()),
              projected.get(attention.getQueryProjection()),
              projected.get(attention.getValueProjection()));
      rules.apply(attention, keyQueryValue, outputs, name);
    }
  }

  /** Returns nothing if the outputs' axes are all fixed. */
  private static List<Flow> probe(ArrayCall call, List<Flow> inputs, String where) {
    if (inputs.stream().flatMap(each -> each.axes.stream()).noneMatch(Axis::isOfInterest)) {
      return List.of();
    }
    if (!PRODUCTS.contains(call.name()) || inputs.size() < 2 || inputs.get(1).axes.size() < 2) {
      return FunctionProbe.run(
          arrays -> ArrayCall.listOf(call.withArrays(arrays).run()), inputs, where);
    }
    // The probe lines axes up from the end, so the one that is summed over must be last in both.
    Flow right = inputs.get(1);
    int last = right.axes.size() - 1;
    Flow turned = new Flow(right.array.swapAxes(last - 1, last), right.axes);
    Collections.swap(turned.axes, last - 1, last);
    return FunctionProbe.run(
        arrays ->
            ArrayCall.listOf(
                call.withArrays(new NDList(arrays.head(), arrays.get(1).swapAxes(last - 1, last)))
                    .run()),
        List.of(inputs.get(0), turned),
        where);
  }

  private void remember(NDArray array, Flow like) {
    flows.put(array, new Flow(array, like.axes));
  }

  private List<Flow> flowsOf(NDList arrays) {
    return arrays.stream()
        .map(
            each ->
                parameters.containsKey(each)
                    ? graph.flowOf(parameters.get(each), each.getManager())
                    : flows.computeIfAbsent(each, Flow::new))
        .collect(Collectors.toList());
  }
}
