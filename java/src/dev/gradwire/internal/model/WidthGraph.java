package dev.gradwire.internal.model;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.util.Pair;
import dev.gradwire.StaticBatchNorm;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.proto.ModelSpec;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/** The groups of a model that is being walked, and which of them each parameter has. */
final class WidthGraph {
  private final Map<Parameter, String> names = new IdentityHashMap<>();
  private final Map<String, List<Axis>> layouts = new LinkedHashMap<>();
  private final List<Group> groups = new ArrayList<>();
  private final List<Runnable> equalWidths = new ArrayList<>();
  private final Map<String, Shape> fullShapes = new HashMap<>();
  private final Block block;
  private final WidthSearch search;

  WidthGraph(Block block, WidthSearch search) {
    this.block = block;
    this.search = search;
    for (Pair<String, Parameter> each : block.getParameters()) {
      names.putIfAbsent(each.getValue(), each.getKey());
      fullShapes.put(each.getKey(), each.getValue().getArray().getShape());
    }
  }

  /** Returns an axis of a parameter as a group of its own, once for each of its {@code heads}. */
  Axis newAxis(Parameter parameter, int axis, long heads) {
    Group group = new Group(parameter.getArray().getShape().get(axis) / heads);
    group.parameter = names.get(parameter);
    group.axis = axis;
    group.heads = heads;
    group.scaled = search.mayNarrow(group.parameter, fullShapes.get(group.parameter), axis);
    groups.add(group);
    return new Axis(List.of(List.of(group))).within(heads, 1);
  }

  /** Gives a parameter its first axes. The rest are fixed. */
  void assign(Parameter parameter, List<Axis> first) {
    List<Axis> axes = Axis.fixed(parameter.getArray().getShape());
    Collections.copy(axes, first);
    List<Axis> before = layouts.putIfAbsent(names.get(parameter), axes);
    for (int i = 0; before != null && i < axes.size(); i++) {
      before.set(i, before.get(i).merge(axes.get(i), names.get(parameter)));
    }
  }

  /** Returns a copy of a parameter, as the input of a function that may do anything with it. */
  Flow flowOf(Parameter parameter, NDManager manager) {
    NDArray array = parameter.getArray();
    Flow flow = new Flow(manager.zeros(array.getShape()).addi(array.stopGradient()));
    for (int axis = 0; axis < flow.axes.size(); axis++) {
      flow.axes.set(axis, newAxis(parameter, axis, 1));
    }
    assign(parameter, flow.axes);
    return flow;
  }

  /**
   * Says that one number in a layer sizes all of these, and must be a multiple of {@code multiple}.
   * A factory that calls {@code Widths.of} sees to that itself. For others it is {@link
   * #joinEqualWidths}.
   */
  void shareWidth(List<Axis> axes, long multiple, String where) {
    equalWidths.add(
        () -> {
          axes.forEach(each -> each.join(axes.get(0), where));
          axes.get(0).keepMultipleOf(multiple);
        });
  }

  void joinEqualWidths() {
    equalWidths.forEach(Runnable::run);
  }

  /** Whether these shapes are what narrowing some of the groups that may narrow would give. */
  boolean allows(Map<String, Shape> shapes) {
    for (Group each : groups) {
      long size = each.sizeIn(shapes);
      if (size < 1
          || each.size % size != 0
          || size != each.root().sizeIn(shapes)
          || !each.root().scaled && size != each.size) {
        return false;
      }
    }
    return names.values().stream()
        .allMatch(
            each ->
                Arrays.equals(
                    axesOf(each).stream()
                        .mapToLong(axis -> axis.size(group -> group.sizeIn(shapes)))
                        .toArray(),
                    shapes.get(each).getShape()));
  }

  /** Says why each frozen group, of those that are {@code wanted}, cannot be narrowed. */
  List<String> notes(Predicate<Group> wanted) {
    return groups.stream()
        .filter(each -> each.parent == null && each.why != null && wanted.test(each))
        .map(each -> each.parameter + " keeps its full width, because of " + each.why + ".")
        .distinct()
        .collect(Collectors.toList());
  }

  /** {@code shapes} are those at the smallest rate, where a group has just its multiple. */
  ModelSpec.Builder toSpec(Map<String, Shape> shapes) {
    ModelSpec.Builder spec = ModelSpec.newBuilder();
    for (Group each : groups) {
      boolean narrows = each.sizeIn(shapes) != each.size;
      if (each.parent == null && (narrows || each.labels)) {
        each.name = (narrows ? "g" : "labels") + spec.getGroupsCount();
        spec.addGroupsBuilder()
            .setName(each.name)
            .setSize(each.size)
            .setKind(narrows ? ModelSpec.Group.Kind.SCALED : ModelSpec.Group.Kind.LABELS)
            .setMultiple(narrows && each.sizeIn(shapes) > 1 ? each.sizeIn(shapes) : 0);
      }
    }
    Set<Parameter> local =
        Network.blocksOf(block)
            .filter(StaticBatchNorm.class::isInstance)
            .flatMap(each -> each.getDirectParameters().values().stream())
            .filter(each -> roleOf(each) == ModelSpec.Tensor.Role.STATISTIC)
            .collect(Collectors.toSet());
    for (Pair<String, Parameter> each : block.getParameters()) {
      ModelSpec.Tensor.Builder tensor = spec.addTensorsBuilder().setName(each.getKey());
      Parameter parameter = each.getValue();
      if (!names.get(parameter).equals(each.getKey()) && !local.contains(parameter)) {
        tensor.setRole(ModelSpec.Tensor.Role.ALIAS).setAliasOf(names.get(parameter));
      } else {
        tensor.setRole(local.contains(parameter) ? ModelSpec.Tensor.Role.LOCAL : roleOf(parameter));
        axesOf(names.get(parameter)).forEach(axis -> tensor.addDimensions(axis.toDimension()));
      }
    }
    return spec;
  }

  List<Axis> axesOf(String parameter) {
    return layouts.getOrDefault(parameter, Axis.fixed(fullShapes.get(parameter)));
  }

  private static ModelSpec.Tensor.Role roleOf(Parameter parameter) {
    if (parameter.getType() == Parameter.Type.RUNNING_MEAN
        || parameter.getType() == Parameter.Type.RUNNING_VAR) {
      return ModelSpec.Tensor.Role.STATISTIC;
    }
    return parameter.requiresGradient()
        ? ModelSpec.Tensor.Role.PARAMETER
        : ModelSpec.Tensor.Role.FROZEN;
  }

  /** A node of a union-find forest. One with no parameter is a plain number. */
  static final class Group {
    final long size;
    private Group parent;
    private String parameter;
    private int axis;
    private long heads;
    private long multiple = 1;
    private boolean scaled;
    private boolean labels;
    private String why;
    private String name;

    Group(long size) {
      this.size = size;
    }

    Group root() {
      return parent == null ? this : parent.root();
    }

    boolean isScaled() {
      return root().scaled;
    }

    boolean isOfAParameter() {
      return parameter != null;
    }

    long sizeIn(Map<String, Shape> shapes) {
      return parameter == null ? size : shapes.get(parameter).get(axis) / heads;
    }

    /** Returns its size at a rate, if Gradwire resizes it. */
    long kept(double rate) {
      return Native.keptWidth(size, root().multiple, rate);
    }

    void keepMultipleOf(long factor) {
      if (factor > 0 && size % factor == 0) {
        long before = root().multiple;
        while (root().multiple % factor != 0) {
          root().multiple += before;
        }
      }
    }

    boolean isFrozenBy(String cause) {
      return cause.equals(root().why);
    }

    String factor() {
      return root().name == null ? Long.toString(size) : root().name;
    }

    void markAsLabels() {
      root().labels = true;
    }

    void freeze(String cause) {
      if (isScaled()) {
        root().scaled = false;
        root().why = cause;
      }
    }

    void join(Group other, String where) {
      if (!isScaled() || !other.isScaled()) {
        freeze("a full width that it meets in " + where);
        other.freeze("a full width that it meets in " + where);
      } else if (root() != other.root()) {
        keepMultipleOf(other.root().multiple);
        other.root().parent = root();
      }
    }
  }
}
