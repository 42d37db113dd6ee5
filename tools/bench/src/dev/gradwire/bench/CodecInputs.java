package dev.gradwire.bench;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDArrays;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.optimizer.Optimizer;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** What the codecs are timed on. Each array belongs to the manager that it is given. */
final class CodecInputs {
  private static final int SIZE = 1 << 24;

  /** Those of the wide model's first batches, kept because they take long to make. */
  private final List<float[]> gradients = new ArrayList<>();

  NDArray noise(NDManager manager) {
    Engine.getInstance().setRandomSeed(1);
    return manager.randomNormal(new Shape(SIZE));
  }

  NDArray equal(NDManager manager) {
    return manager.ones(new Shape(SIZE));
  }

  NDArray gradient(NDManager manager) throws IOException {
    return manager.create(gradients(1).get(0));
  }

  NDArray tenth(NDManager manager) throws IOException {
    return gradient(manager).get(":{}", SIZE / 10 * 10).get("::10").add(0);
  }

  NDArray tenfold(NDManager manager) throws IOException {
    try (NDList parts = new NDList()) {
      gradients(10).forEach(each -> parts.add(manager.create(each)));
      return NDArrays.concat(parts);
    }
  }

  private List<float[]> gradients(int count) throws IOException {
    if (gradients.size() < count) {
      gradients.clear();
      try (Training training = new Training(Workload.WIDE, Optimizer.adam().build(), true)) {
        while (gradients.size() < count) {
          training.backward();
          gradients.add(joinedGradients(training));
          training.trainer.step();
        }
      }
    }
    return gradients.subList(0, count);
  }

  private static float[] joinedGradients(Training training) {
    float[] joined = new float[SIZE];
    int at = 0;
    for (NDArray weight : training.weights()) {
      try (NDArray gradient = weight.getGradient()) {
        int length = (int) Math.min(gradient.size(), SIZE - at);
        System.arraycopy(gradient.toFloatArray(), 0, joined, at, length);
        at += length;
      }
    }
    return joined;
  }
}
