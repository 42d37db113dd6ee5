package dev.gradwire.bench;

import ai.djl.ndarray.NDArray;
import ai.djl.training.ParameterServer;
import ai.djl.training.optimizer.Optimizer;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Four copies of a network under a bare server. A trainer would need several devices. */
final class ReplicaTraining implements AutoCloseable {
  private static final int REPLICAS = 4;

  private final ParameterServer server;
  private final List<Training> copies = new ArrayList<>();
  private final NDArray[][] parameters;

  ReplicaTraining(Workload workload, ParameterServer server) throws IOException {
    this.server = server;
    for (int i = 0; i < REPLICAS; i++) {
      // These trainers run only forward and backward.
      copies.add(new Training(workload, Optimizer.adam().build(), false));
    }
    parameters = new NDArray[weights().size()][REPLICAS];
    for (int replica = 0; replica < REPLICAS; replica++) {
      List<NDArray> weights = copies.get(replica).weights();
      for (int i = 0; i < parameters.length; i++) {
        parameters[i][replica] = weights.get(i);
      }
    }
  }

  void backward() {
    copies.forEach(Training::backward);
  }

  void step() {
    for (int i = 0; i < parameters.length; i++) {
      server.update(Integer.toString(i), parameters[i]);
    }
  }

  /** Returns the first replica's weights. */
  List<NDArray> weights() {
    return copies.get(0).weights();
  }

  @Override
  public void close() {
    server.close();
    copies.forEach(Training::close);
  }
}
