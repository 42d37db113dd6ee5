package dev.gradwire;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.util.Pair;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * The parameters that train, with their names and replicas.
 *
 * <p>They come from the block, since a TorchScript module and a program with a store of its own
 * never ask the trainer for them; and from {@link #value}, since a block can grow, or use a
 * parameter that it does not list.
 */
final class ParameterTable {
  private final Block block;
  private final Placement placement;
  private final Object stepLock;
  private final Map<Parameter, Row> rows = new ConcurrentHashMap<>();
  private final List<Row> named = new ArrayList<>();
  private final List<Row> unnamed = new ArrayList<>();
  private final List<Update> updates = new ArrayList<>();
  private boolean scanned;

  ParameterTable(Block block, Placement placement, Object stepLock) {
    this.block = block;
    this.placement = placement;
    this.stepLock = stepLock;
  }

  /** Returns the parameter's array on a device. After the first call it waits for no step. */
  NDArray value(Parameter parameter, Device device) {
    Row row = rows.get(parameter);
    Replicas replicas = row == null ? null : row.replicas;
    if (replicas == null || replicas.source != parameter.getArray()) {
      synchronized (stepLock) {
        replicas = row(parameter).refresh();
      }
    }
    return replicas.on(device);
  }

  /** Returns what is trainable now, valid while the caller holds the step lock. */
  List<Update> trainable() {
    if (!scanned || !unnamed.isEmpty()) {
      scan();
    }
    updates.clear();
    for (Row row : named) {
      if (row.parameter.requiresGradient()
          && (row.parameter.isInitialized() || row.replicas != null)) {
        updates.add(row.update());
      }
    }
    return updates;
  }

  /** See {@link Replicas#writeBack}. */
  void writeBack() {
    synchronized (stepLock) {
      for (Row row : rows.values()) {
        if (row.replicas != null) {
          row.replicas.writeBack();
        }
      }
    }
  }

  private Row row(Parameter parameter) {
    return rows.computeIfAbsent(
        parameter,
        key -> {
          Row row = new Row(key);
          unnamed.add(row);
          return row;
        });
  }

  private void scan() {
    for (Pair<String, Parameter> each : block.getParameters()) {
      row(each.getValue()).nameOnce(each.getKey());
    }
    for (Row row : unnamed) {
      row.nameOnce(row.parameter.getName());
    }
    unnamed.clear();
    scanned = true;
  }

  private final class Row {
    final Parameter parameter;
    volatile Replicas replicas;
    private String name;
    private Update update;

    Row(Parameter parameter) {
      this.parameter = parameter;
    }

    /** A shared parameter has several names, and goes by the first. */
    void nameOnce(String candidate) {
      if (name == null) {
        name = candidate;
        named.add(this);
      }
    }

    /** Follows the parameter to a new array, which loading from a file gives it. */
    Replicas refresh() {
      NDArray array = parameter.getArray();
      if (replicas == null || replicas.source != array) {
        if (replicas != null) {
          replicas.closeCopies();
          array.setRequiresGradient(parameter.requiresGradient());
        }
        replicas = new Replicas(array, placement, stepLock);
        update = null;
      }
      return replicas;
    }

    Update update() {
      if (!parameter.isInitialized() || parameter.getArray().isReleased() || !refresh().protect()) {
        throw new IllegalStateException(Handles.about(name, "its array has been closed"));
      }
      if (update == null) {
        update = new Update(parameter.getId(), name, replicas.arrays, Update.OWN_GRADIENTS);
      }
      Update.checkCollectsGradients(name, replicas.source);
      return update;
    }
  }
}
