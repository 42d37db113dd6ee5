package dev.gradwire.internal.model;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import dev.gradwire.internal.djl.CloseWatch;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.Native;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** A parameter's array, and its copies on the other training devices. */
final class Replicas {
  /** The array that the parameter held when the copies were made. */
  final NDArray source;

  /** The arrays that train, with the source first if it is one of them. */
  final NDArray[] arrays;

  private final Map<Device, NDArray> byDevice = new LinkedHashMap<>();
  private final List<CloseWatch.Owner> owners = new ArrayList<>();

  Replicas(NDArray source, Placement placement, CloseWatch watch) {
    this.source = source;
    if (placement.devices.isEmpty() || placement.devices.contains(source.getDevice())) {
      byDevice.put(source.getDevice(), source);
    }
    for (Device device : placement.devices) {
      if (!byDevice.containsKey(device)) {
        NDArray copy = source.toDevice(device, true);
        NDScope.unregister(copy);
        copy.attach(placement.manager);
        copy.setRequiresGradient(source.hasGradient());
        if (source.isEmpty()) {
          Native.shareTable(Handles.of("a table", source), Handles.of("a table", copy));
        }
        byDevice.put(device, copy);
      }
    }
    arrays = byDevice.values().toArray(new NDArray[0]);
    for (NDArray array : arrays) {
      owners.add(watch.ownerOf(array));
    }
    if (arrays[0] != source) {
      owners.add(watch.ownerOf(source));
    }
  }

  NDArray on(Device device) {
    NDArray array = byDevice.get(device);
    if (array == null) {
      throw new IllegalArgumentException(
          device + " is not one of the trainer's devices, which are " + byDevice.keySet());
    }
    // Freezing and unfreezing reach only the source.
    if (array != source && array.hasGradient() != source.hasGradient()) {
      array.setRequiresGradient(source.hasGradient());
    }
    return array;
  }

  /** Returns whether no manager will close these arrays while the step lock is held. */
  boolean areSafe() {
    for (CloseWatch.Owner owner : owners) {
      if (!owner.isOpen()) {
        return false;
      }
    }
    return true;
  }

  /** Gives the trained values to a source that lies on none of the training devices. */
  void writeBack() {
    if (arrays[0] != source && !arrays[0].isReleased() && !source.isReleased()) {
      arrays[0].copyTo(source);
    }
  }

  void closeCopies() {
    for (NDArray array : arrays) {
      if (array != source) {
        array.close();
      }
    }
  }
}
