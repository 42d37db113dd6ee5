package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.internal.djl.LayerWidth;
import dev.gradwire.internal.model.Network.Draft;
import dev.gradwire.internal.model.WidthGraph.Group;
import dev.gradwire.proto.ModelSpec;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * For a factory whose layers Gradwire resizes: those that its multiplier changes or, if there are
 * none, all. A group is narrowed if the model still runs with it narrow, since a block may have a
 * width written into its code.
 */
final class LayerSearch implements WidthSearch {
  /** The second divides few widths, and leaves more than the 1 that broadcasting accepts. */
  private static final double[] RATES = {Network.TINY, 0.3};

  private final Network model;
  private final List<LayerWidth> layers = new ArrayList<>();
  private final Set<List<Object>> constant = new HashSet<>();

  /** The width that the factory itself goes down to, if it has a floor. */
  private final Map<LayerWidth, Long> floors = new HashMap<>();

  LayerSearch(Network model, List<LayerWidth> full) {
    this.model = model;
    Draft draft = model.draft(Network.TINY, Set.of());
    List<LayerWidth> least = draft.layersLike(full);
    for (int i = 0; i < full.size(); i++) {
      LayerWidth layer = full.get(i);
      if (least.get(i).width == layer.width) {
        constant.add(List.of(layer.parameter, layer.axis));
      } else {
        layers.add(layer);
        if (draft.calls.multiplier == Network.TINY) {
          floors.put(layer, least.get(i).width);
        }
      }
    }
    if (layers.isEmpty()) {
      layers.addAll(full);
      constant.clear();
    }
  }

  @Override
  public boolean mayNarrow(String parameter, Shape shape, int axis) {
    return shape.get(axis) > 1 && !constant.contains(List.of(parameter, axis));
  }

  @Override
  public ModelSpec finish(WidthGraph graph, List<Shape> outputs, List<String> notes) {
    graph.joinEqualWidths();
    floors.forEach((layer, floor) -> axisOf(graph, layer).keepMultipleOf(floor));
    List<Group> groups =
        layers.stream()
            .flatMap(each -> axisOf(graph, each).groups())
            .map(Group::root)
            .distinct()
            .collect(Collectors.toList());
    Set<Group> narrowed = new HashSet<>();
    admit(
        groups.stream().filter(Group::isScaled).collect(Collectors.toList()),
        narrowed,
        graph,
        outputs);
    notes.addAll(
        graph.notes(each -> groups.contains(each) && !each.isFrozenBy(SpecDeriver.OUTPUT)));
    try (Model narrowest = build(graph, narrowed, Network.TINY)) {
      return graph.toSpec(Network.shapesOf(narrowest)).build();
    }
  }

  /** Adds to {@code narrowed} all of these groups or, half by half, those that work. */
  private void admit(
      List<Group> groups, Set<Group> narrowed, WidthGraph graph, List<Shape> outputs) {
    Set<Group> more = new HashSet<>(narrowed);
    if (!more.addAll(groups) || works(more, graph, outputs)) {
      narrowed.addAll(groups);
    } else if (groups.size() == 1) {
      groups
          .get(0)
          .freeze("a block that does not run without it. Give that block its width from Widths.of");
    } else {
      admit(groups.subList(0, groups.size() / 2), narrowed, graph, outputs);
      admit(groups.subList(groups.size() / 2, groups.size()), narrowed, graph, outputs);
    }
  }

  private boolean works(Set<Group> narrowed, WidthGraph graph, List<Shape> outputs) {
    for (double rate : RATES) {
      try (Model narrow = build(graph, narrowed, rate)) {
        if (!model.tryOut(narrow).equals(outputs)
            || rate == Network.TINY && !graph.allows(Network.shapesOf(narrow))) {
          return false;
        }
      } catch (RuntimeException e) {
        return false; // Its layers do not fit together at these widths.
      }
    }
    return true;
  }

  private Model build(WidthGraph graph, Set<Group> narrowed, double rate) {
    return model.build(
        model.draft(rate, Set.of()),
        layer ->
            axisOf(graph, layer)
                .size(each -> narrowed.contains(each.root()) ? each.kept(rate) : each.size));
  }

  private static Axis axisOf(WidthGraph graph, LayerWidth layer) {
    return graph.axesOf(layer.parameter).get(layer.axis);
  }
}
