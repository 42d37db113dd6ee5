package dev.gradwire.internal.model;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.Shape;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/**
 * Finds what an opaque function does with each scaled axis, by shuffling that axis of random inputs
 * and looking for the same shuffle in the outputs. That tells an activation, a pooling, a transpose
 * or a flattening; an addition, whose inputs must be shuffled together; and a concatenation.
 */
final class FunctionProbe {
  private final Function<NDList, NDList> function;
  private final List<Flow> inputs;
  private final String name;
  private final NDList x = new NDList();
  private final NDList y;
  private final Random random = new Random(1);
  private final List<Place> places = new ArrayList<>();

  private FunctionProbe(Function<NDList, NDList> function, List<Flow> inputs, String name) {
    this.function = function;
    this.inputs = inputs;
    this.name = name;
    for (Flow each : inputs) {
      NDArray array = each.array;
      boolean scaled =
          each.axes.stream().anyMatch(Axis::isOfInterest) && array.getDataType().isFloating();
      x.add(
          scaled
              ? inputs.get(0).array.getManager().randomUniform(0.1f, 1, array.getShape())
              : array);
    }
    y = apply(x);
  }

  static List<Flow> run(Function<NDList, NDList> function, List<Flow> inputs, String name) {
    return new FunctionProbe(function, inputs, name).explain();
  }

  private List<Flow> explain() {
    Set<List<Integer>> done = new HashSet<>();
    for (int input = 0; input < inputs.size(); input++) {
      List<Axis> axes = inputs.get(input).axes;
      for (int axis = 0; axis < axes.size(); axis++) {
        int fromEnd = axes.size() - axis;
        if (!axes.get(axis).isOfInterest()
            || done.contains(List.of(input, fromEnd))
            || follow(List.of(input), fromEnd)) {
          continue;
        }
        List<Integer> alike = alike(input, fromEnd);
        if (alike.size() > 1 && follow(alike, fromEnd)) {
          for (int other : alike) {
            axes.get(axis).join(axisOf(other, fromEnd), name);
            done.add(List.of(other, fromEnd));
          }
        } else {
          axes.get(axis).freeze(name + ", whose use of it is not understood");
        }
      }
    }
    List<Flow> outputs = Flow.of(y);
    places.sort(Comparator.comparingLong(each -> each.offset));
    places.stream()
        .collect(Collectors.groupingBy(each -> List.of(each.output, each.axis)))
        .forEach((at, all) -> outputs.get(at.get(0)).axes.set(at.get(1), assemble(all)));
    return outputs;
  }

  /** Returns the inputs that broadcasting would line up with this one at an axis. */
  private List<Integer> alike(int input, int fromEnd) {
    return IntStream.range(0, x.size())
        .filter(each -> sizeOf(each, fromEnd) == sizeOf(input, fromEnd))
        .boxed()
        .collect(Collectors.toList());
  }

  /** Shuffles an axis of these inputs, and returns whether each output follows it or ignores it. */
  private boolean follow(List<Integer> shuffled, int fromEnd) {
    int first = shuffled.get(0);
    List<Long> order =
        LongStream.range(0, sizeOf(first, fromEnd)).boxed().collect(Collectors.toList());
    for (int i = order.size() - 1; i > 0; i--) {
      Collections.swap(order, i, random.nextInt(i)); // One cycle, so every position moves.
    }
    long[] positions = order.stream().mapToLong(i -> i).toArray();
    NDList changed = new NDList(x);
    for (int each : shuffled) {
      changed.set(each, take(x.get(each), x.get(each).getShape().dimension() - fromEnd, positions));
    }
    NDList result = apply(changed);
    long before = IntStream.range(0, first).mapToLong(each -> sizeOf(each, fromEnd)).sum();
    List<Place> found = new ArrayList<>();
    for (int output = 0; output < y.size(); output++) {
      NDArray expected = y.get(output);
      NDArray actual = result.get(output);
      if (!same(expected, actual)) {
        Optional<Place> place =
            candidates(output, axisOf(first, fromEnd), order.size(), before).stream()
                .filter(each -> same(take(expected, each.axis, each.shuffle(order)), actual))
                .findFirst();
        if (place.isEmpty()) {
          return false;
        }
        found.add(place.get());
      }
    }
    places.addAll(found);
    return true;
  }

  private List<Place> candidates(int output, Axis source, long size, long before) {
    List<Place> all = new ArrayList<>();
    Shape shape = y.get(output).getShape();
    for (int axis = 0; axis < shape.dimension(); axis++) {
      long whole = shape.get(axis);
      if (whole > size && before + size <= whole) {
        all.add(new Place(output, axis, source, before, size, 1, 1));
      }
      for (long outer = 1; whole % size == 0 && outer <= whole / size; outer++) {
        if (whole / size % outer == 0) {
          all.add(new Place(output, axis, source, 0, whole, outer, whole / size / outer));
        }
      }
    }
    return all;
  }

  private Axis assemble(List<Place> found) {
    boolean anyScaled = found.stream().anyMatch(each -> each.source.isScaled());
    List<Place> all =
        found.stream()
            .filter(each -> each.source.isScaled() || !anyScaled)
            .collect(Collectors.toList());
    List<List<WidthGraph.Group>> parts = new ArrayList<>();
    long whole = all.get(0).whole;
    long end = 0;
    for (Place each : all) {
      if (each.offset < end) {
        all.forEach(place -> place.source.freeze(name + ", which mixes two narrowed axes"));
        return Axis.fixed(whole);
      }
      if (each.offset > end) {
        parts.addAll(Axis.fixed(each.offset - end).parts);
      }
      parts.addAll(each.source.within(each.outer, each.inner).parts);
      end = each.offset + each.length;
    }
    if (end < whole) {
      parts.addAll(Axis.fixed(whole - end).parts);
    }
    return new Axis(parts);
  }

  private Axis axisOf(int input, int fromEnd) {
    List<Axis> axes = inputs.get(input).axes;
    return axes.get(axes.size() - fromEnd);
  }

  private long sizeOf(int input, int fromEnd) {
    Shape shape = x.get(input).getShape();
    return fromEnd > shape.dimension() ? 0 : shape.get(shape.dimension() - fromEnd);
  }

  /** On copies, since the function may work in place. */
  private NDList apply(NDList arrays) {
    return function.apply(
        new NDList(arrays.stream().map(NDArray::duplicate).collect(Collectors.toList())));
  }

  private static NDArray take(NDArray array, int axis, long[] positions) {
    return array
        .swapAxes(0, axis)
        .get(new NDIndex("{}", array.getManager().create(positions)))
        .swapAxes(0, axis);
  }

  private static boolean same(NDArray a, NDArray b) {
    return a.getShape().equals(b.getShape()) && a.allClose(b, 1e-4, 1e-6, false);
  }

  /** Where an input's axis may lie in an output's: flattened with others, or beside them. */
  private final class Place {
    final int output;
    final int axis;
    final long whole;
    final Axis source;
    final long offset;
    final long length;
    final long outer;
    final long inner;

    Place(int output, int axis, Axis source, long offset, long length, long outer, long inner) {
      this.output = output;
      this.axis = axis;
      whole = y.get(output).size(axis);
      this.source = source;
      this.offset = offset;
      this.length = length;
      this.outer = outer;
      this.inner = inner;
    }

    long[] shuffle(List<Long> order) {
      long[] positions = LongStream.range(0, whole).toArray();
      for (long i = 0; i < length; i++) {
        int own = (int) (i / inner % order.size());
        positions[(int) (offset + i)] += (order.get(own) - own) * inner;
      }
      return positions;
    }
  }
}
