package dev.gradwire.internal.model;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;

/** An array on its way through a model that is being walked, and what its axes are made of. */
final class Flow {
  final NDArray array;
  final List<Axis> axes;

  /** Starts with every axis fixed. */
  Flow(NDArray array) {
    this(array, Axis.fixed(array.getShape()));
  }

  Flow(NDArray array, List<Axis> axes) {
    this.array = array;
    this.axes = new ArrayList<>(axes);
  }

  static List<Flow> of(NDList arrays) {
    return arrays.stream().map(Flow::new).collect(Collectors.toList());
  }

  static NDList arrays(List<Flow> flows) {
    return new NDList(flows.stream().map(each -> each.array).collect(Collectors.toList()));
  }

  void freeze(String cause) {
    axes.forEach(each -> each.freeze(cause));
  }

  Axis last() {
    return axes.get(axes.size() - 1);
  }
}
