package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.proto.ModelSpec;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * For a factory that calls {@code Widths.of}. Building it at a tiny rate shows which axes it
 * narrows, and to what multiple. If one must stay whole, the calls behind it are found by trying,
 * and the spec has them give the full width.
 */
final class CallSearch implements WidthSearch {
  private final Network model;
  private final List<Integer> asked;
  private final Map<String, Shape> narrowest;

  /** {@code asked} has the full width of each call. */
  CallSearch(Network model, List<Integer> asked) {
    this.model = model;
    this.asked = asked;
    narrowest = narrowest(callsToHold(shapes -> true));
  }

  @Override
  public boolean mayNarrow(String parameter, Shape shape, int axis) {
    return narrowest.get(parameter).get(axis) != shape.get(axis);
  }

  @Override
  public ModelSpec finish(WidthGraph graph, List<Shape> outputs, List<String> notes) {
    Set<Integer> held = callsToHold(graph::allows);
    notes.addAll(graph.notes(group -> true));
    for (int call : held) {
      notes.add(
          String.format(
              "Call %d of Widths.of gives its full %d, since a layer that it sizes cannot be"
                  + " narrowed. If the factory divides it by n, ask for of(%2$d, n).",
              call, asked.get(call)));
    }
    return graph.toSpec(narrowest(held)).addAllFullWidthCalls(held).build();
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
    try (Model narrow = model.initialize(model.draft(Network.TINY, held))) {
      model.tryOut(narrow);
      return Network.shapesOf(narrow);
    }
  }
}
