package dev.gradwire;

import ai.djl.Device;
import ai.djl.ndarray.NDManager;
import java.util.List;

/** Where a trainer wants its replicas. */
final class Placement {
  /** No copies: each parameter trains where its own array is. */
  static final Placement IN_PLACE = new Placement(List.of(), null);

  final List<Device> devices;

  /** Owns the copies. */
  final NDManager manager;

  Placement(List<Device> devices, NDManager manager) {
    this.devices = devices;
    this.manager = manager;
  }
}
