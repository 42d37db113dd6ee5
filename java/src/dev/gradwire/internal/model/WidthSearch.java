package dev.gradwire.internal.model;

import ai.djl.ndarray.types.Shape;
import dev.gradwire.proto.ModelSpec;
import java.util.List;

/** Finds, by building narrow models, which of the groups in a graph can really be narrowed. */
interface WidthSearch {
  /** Whether there is a hope of narrowing this axis of a parameter, whose full shape is given. */
  boolean mayNarrow(String parameter, Shape shape, int axis);

  /**
   * Returns the spec of a model that has been walked, and adds to {@code notes} what stays whole.
   */
  ModelSpec finish(WidthGraph graph, List<Shape> outputs, List<String> notes);
}
