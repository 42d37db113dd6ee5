package dev.gradwire.internal.model;

import ai.djl.ndarray.types.Shape;
import dev.gradwire.internal.model.WidthGraph.Group;
import dev.gradwire.proto.ModelSpec;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** One axis of a parameter or an activation: row-major products of groups, one after another. */
final class Axis {
  final List<List<Group>> parts;

  Axis(List<List<Group>> parts) {
    this.parts = parts;
  }

  static Axis fixed(long size) {
    return new Axis(List.of(List.of(new Group(size))));
  }

  static List<Axis> fixed(Shape shape) {
    return Arrays.stream(shape.getShape())
        .mapToObj(Axis::fixed)
        .collect(Collectors.toCollection(ArrayList::new));
  }

  Stream<Group> groups() {
    return parts.stream().flatMap(List::stream);
  }

  boolean isScaled() {
    return groups().anyMatch(Group::isScaled);
  }

  /** Whether any parameter has a part of it, which may turn out to be the labels. */
  boolean isOfInterest() {
    return groups().anyMatch(Group::isOfAParameter);
  }

  long size(ToLongFunction<Group> sizes) {
    return parts.stream()
        .mapToLong(part -> part.stream().mapToLong(sizes).reduce(1, (a, b) -> a * b))
        .sum();
  }

  /** Returns so many of these, one after another. */
  Axis repeat(long times) {
    return new Axis(
        Stream.generate(() -> parts)
            .limit(times)
            .flatMap(List::stream)
            .collect(Collectors.toList()));
  }

  /** Returns this flattened between two fixed axes. */
  Axis within(long outer, long inner) {
    if (outer > 1 && parts.size() > 1) {
      return within(1, inner).repeat(outer);
    }
    List<List<Group>> longer = new ArrayList<>();
    for (List<Group> part : parts) {
      List<Group> product = new ArrayList<>(part);
      if (outer > 1) {
        product.add(0, new Group(outer));
      }
      if (inner > 1) {
        product.add(new Group(inner));
      }
      longer.add(product);
    }
    return new Axis(longer);
  }

  /** Keeps it at full width. {@code cause} completes "because of". */
  void freeze(String cause) {
    groups().forEach(each -> each.freeze(cause));
  }

  /** Asks that Gradwire resize its groups only to multiples of this, where that divides them. */
  void keepMultipleOf(long multiple) {
    groups().forEach(each -> each.keepMultipleOf(multiple));
  }

  /** Says that the two must have the same positions. */
  void join(Axis other, String where) {
    if (!sizes().equals(other.sizes())) {
      freeze("an axis of another make that it meets in " + where);
      other.freeze("an axis of another make that it meets in " + where);
      return;
    }
    Iterator<Group> theirs = other.groups().iterator();
    groups().forEachOrdered(each -> each.join(theirs.next(), where));
  }

  /**
   * Returns the axis of a parameter that is used once with this and once with the other. What no
   * parameter made gives way, as the zeros that a loop's state starts from must. If its size does
   * not follow, a narrow build shows that.
   */
  Axis merge(Axis other, String where) {
    if (!isOfInterest() || !other.isOfInterest()) {
      return isOfInterest() ? this : other;
    } else if (!sizes().equals(other.sizes())) {
      join(other, where);
      return this;
    }
    Iterator<Group> theirs = other.groups().iterator();
    List<List<Group>> merged = new ArrayList<>();
    for (List<Group> part : parts) {
      List<Group> product = new ArrayList<>();
      for (Group own : part) {
        Group their = theirs.next();
        if (own.isOfAParameter() && their.isOfAParameter()) {
          own.join(their, where);
        }
        product.add(own.isOfAParameter() ? own : their);
      }
      merged.add(product);
    }
    return new Axis(merged);
  }

  ModelSpec.Dimension toDimension() {
    ModelSpec.Dimension.Builder dimension = ModelSpec.Dimension.newBuilder();
    parts.forEach(
        part ->
            dimension
                .addPartsBuilder()
                .addAllFactors(part.stream().map(Group::factor).collect(Collectors.toList())));
    return dimension.build();
  }

  private List<List<Long>> sizes() {
    return parts.stream()
        .map(part -> part.stream().map(each -> each.size).collect(Collectors.toList()))
        .collect(Collectors.toList());
  }
}
