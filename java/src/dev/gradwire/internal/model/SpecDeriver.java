package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.ParameterStore;
import dev.gradwire.proto.ModelSpec;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * Derives a model's spec. Building it at a tiny rate shows which axes its factory narrows, and to
 * what multiple. Walking it shows which of those go together. If one must stay whole, the calls of
 * {@code Widths.of} behind it are found by trying, and the spec has them give the full width.
 */
public final class SpecDeriver {
  private static final double TINY = 1e-9;

  public final List<String> notes = new ArrayList<>();
  private final Network model;
  private final List<Integer> asked = new ArrayList<>();

  public SpecDeriver(Network model) {
    this.model = model;
  }

  public ModelSpec derive() {
    try (Model full = model.build(1, Set.of(), asked)) {
      WidthGraph graph = new WidthGraph(full.getBlock(), narrowest(callsToHold(shapes -> true)));
      BlockWalker walker = new BlockWalker(graph, full.getNDManager());
      List<Flow> outputs =
          walker.walk(full.getBlock(), Flow.of(model.sample(full.getNDManager())), "the block");
      outputs.forEach(
          output ->
              output.axes.forEach(each -> each.freeze("the model's output, which stays whole")));
      markLabels(outputs.get(0), walker.vocabulary);

      Set<Integer> held = callsToHold(graph::allows);
      notes.addAll(graph.notes());
      for (int call : held) {
        notes.add(
            String.format(
                "Call %d of Widths.of gives its full %d, since a layer that it sizes cannot be"
                    + " narrowed. If the factory divides it by n, ask for of(%2$d, n).",
                call, asked.get(call)));
      }
      return graph.toSpec(narrowest(held)).addAllFullWidthCalls(held).build();
    }
  }

  private static void markLabels(Flow output, Axis vocabulary) {
    if (output.axes.size() < 2
        || output.array.getShape().tail() < 2
        || output.last().groups().count() > 1) {
      return;
    }
    output.last().groups().forEach(WidthGraph.Group::markAsLabels);
    if (vocabulary != null) {
      vocabulary
          .groups()
          .filter(each -> each.size == output.array.getShape().tail())
          .forEach(WidthGraph.Group::markAsLabels);
    }
  }

  /**
   * Starts with every call held, and lets go of all, of those of one width, or of one at a time.
   */
  private Set<Integer> callsToHold(Predicate<Map<String, Shape>> acceptable) {
    List<Integer> calls = IntStream.range(0, asked.size()).boxed().collect(Collectors.toList());
    List<List<Integer>> tries = new ArrayList<>(List.of(calls));
    tries.addAll(calls.stream().collect(Collectors.groupingBy(asked::get)).values());
    calls.forEach(each -> tries.add(List.of(each)));
    Set<Integer> held = new TreeSet<>(calls);
    for (List<Integer> each : tries) {
      Set<Integer> fewer = new TreeSet<>(held);
      if (fewer.removeAll(each) && works(fewer, acceptable)) {
        held = fewer;
      }
    }
    return held;
  }

  private boolean works(Set<Integer> held, Predicate<Map<String, Shape>> acceptable) {
    try {
      return acceptable.test(narrowest(held));
    } catch (RuntimeException e) {
      return false; // Its layers do not fit together at these widths.
    }
  }

  private Map<String, Shape> narrowest(Set<Integer> held) {
    try (Model narrow = model.build(TINY, held, new ArrayList<>())) {
      NDManager manager = narrow.getNDManager();
      narrow.getBlock().forward(new ParameterStore(manager, false), model.sample(manager), false);
      Map<String, Shape> shapes = new HashMap<>();
      narrow
          .getBlock()
          .getParameters()
          .forEach(each -> shapes.put(each.getKey(), each.getValue().getArray().getShape()));
      return shapes;
    }
  }
}
