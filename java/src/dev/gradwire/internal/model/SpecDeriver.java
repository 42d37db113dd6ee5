package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.internal.model.Network.Draft;
import dev.gradwire.proto.ModelSpec;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * Derives a model's spec. Walking the model shows which axes go together, and a {@link WidthSearch}
 * which of those can be narrowed.
 */
public final class SpecDeriver {
  static final String OUTPUT = "the model's output, which stays whole";

  private SpecDeriver() {}

  /** Adds to {@code notes} a sentence for each part that stays whole. */
  public static ModelSpec derive(Network model, List<String> notes) {
    Draft draft = model.draft(1, Set.of());
    WidthSearch search = searchFor(model, draft);
    try (Model full = model.initialize(draft)) {
      WidthGraph graph = new WidthGraph(full.getBlock(), search);
      LayerRules rules = new LayerRules(graph);
      List<Flow> outputs =
          new BlockWalker(graph, rules, full.getNDManager())
              .walk(full.getBlock(), Flow.of(model.sample(full.getNDManager())), "the block");
      outputs.forEach(output -> output.freeze(OUTPUT));
      markLabels(outputs.get(0), rules.vocabulary);
      List<Shape> shapes = List.of(Flow.arrays(outputs).getShapes());
      return search.finish(graph, shapes, notes);
    }
  }

  /** Returns a sentence if a small client would gain little or nothing from a valid spec. */
  public static Optional<String> noteOnSize(ModelSpec spec) {
    long whole = new SpecShapes(spec, 1).count();
    long least = new SpecShapes(spec, Network.TINY).count();
    if (least * 2 <= whole) {
      return Optional.empty();
    }
    return Optional.of(
        (least == whole
                ? "Nothing in this model narrows, so a client of any rate gets all of it."
                : "At any rate a client gets at least " + 100 * least / whole + "% of this model.")
            + " If the factory calls Widths.of, only the layers that it sizes so are narrowed. A"
            + " layer that already has weights never is: give those to optStartFrom instead.");
  }

  private static WidthSearch searchFor(Network model, Draft full) {
    List<Integer> asked = full.calls.asked;
    Set<Integer> all = IntStream.range(0, asked.size()).boxed().collect(Collectors.toSet());
    boolean exact =
        !asked.isEmpty() && model.draft(Network.TINY, all).calls.multiplier == Network.TINY;
    return exact ? new CallSearch(model, asked) : new LayerSearch(model, full.layers());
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
}
