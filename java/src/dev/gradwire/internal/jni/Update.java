package dev.gradwire.internal.jni;

import ai.djl.ndarray.NDArray;

/** The arrays of one parameter in a step. */
public final class Update {
  /** In place of gradients: use what the weights' own gradients hold. */
  public static final NDArray[] OWN_GRADIENTS = {};

  /** DJL's id, by which optimizers and trackers know the parameter. It differs in each process. */
  public final String id;

  /** What the core and error messages call it. */
  public final String name;

  /** The replicas. The first is the parameter's value. */
  public final NDArray[] weights;

  public final NDArray[] gradients;

  /** The last worker to have looked this up, and its id there. */
  NativeWorker worker;

  int workerId;

  public Update(String id, String name, NDArray[] weights, NDArray[] gradients) {
    this.id = id;
    this.name = name;
    this.weights = weights;
    this.gradients = gradients;
  }

  /** Throws unless {@code weight} is an open array that gradients are collected for. */
  public static void checkCollectsGradients(String name, NDArray weight) {
    Handles.of(name, weight);
    if (!weight.hasGradient()) {
      throw new IllegalStateException(
          Handles.about(
              name,
              "its array collects no gradient. Initialize the block or call setRequiresGradient;"
                  + " to leave a parameter out, freeze it."));
    }
  }
}
