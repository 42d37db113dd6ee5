package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;

/** Runs one of Gradwire's optimizers for a caller of its {@code update}, such as DJL's server. */
final class OwnServer {
  private final Optimizer optimizer;
  private NativeParameterServer server;

  OwnServer(Optimizer optimizer) {
    this.optimizer = optimizer;
  }

  synchronized void update(String parameterId, NDArray weight, NDArray gradient) {
    if (server == null) {
      server = new NativeParameterServer(optimizer);
    }
    // DJL's server updates each replica by itself, so each needs its own state.
    int device = weight.getDevice().getDeviceId();
    String key = device > 0 ? parameterId + '@' + device : parameterId;
    server.update(key, new NDArray[] {gradient}, new NDArray[] {weight});
  }
}
