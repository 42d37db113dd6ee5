package dev.gradwire.bench;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDScope;
import ai.djl.training.optimizer.Optimizer;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/** The step of PyTorch, in a process of its own and on the same weights and gradients. */
final class TorchPeer {
  private TorchPeer() {}

  /** {@code name} is what torch_worker.py calls the optimizer. */
  static List<Comparison> compareSteps(Workload workload, Optimizer optimizer, String name)
      throws IOException {
    Path file = Files.createTempFile("gradwire-bench", ".npz");
    try (Training ours = new Training(workload, optimizer, true)) {
      double moved = recordFirstStep(ours, file);
      List<String> command = Machine.torch("training/torch_worker.py", file.toString(), name);
      try (Ranks theirs = Ranks.alone(command)) {
        Agreement.check(moved, theirs.read()[0]);
        return List.of(
            Comparison.inTurns(
                "torch",
                times -> times.add(ours.burst(Training::timeStep)),
                times -> times.add(theirs.ask()[0])));
      }
    } finally {
      Files.delete(file);
    }
  }

  /** Saves what the step starts from, and returns how far it moves the weights. */
  private static double recordFirstStep(Training training, Path file) throws IOException {
    training.backward();
    List<NDArray> weights = training.weights();
    try (NDScope scope = new NDScope();
        OutputStream out = Files.newOutputStream(file)) {
      scope.suppressNotUsedWarning();
      NDList start = new NDList();
      NDList all = new NDList();
      for (NDArray weight : weights) {
        all.add(named("gradient" + start.size(), weight.getGradient()));
        start.add(named("weight" + start.size(), weight));
      }
      all.addAll(start).encode(out, NDList.Encoding.NPZ);
      training.trainer.step();
      return Agreement.distance(start, weights);
    }
  }

  static NDArray named(String name, NDArray array) {
    NDArray copy = array.add(0);
    copy.setName(name);
    return copy;
  }
}
