package dev.gradwire.bench;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDScope;
import dev.gradwire.examples.Samples;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiConsumer;

/**
 * PyTorch, in a process of its own and on the same weights, gradients and images. OpenMP's threads
 * spin for a while after their work, so each side's turn is a burst and then a pause.
 */
final class TorchPeer {
  private static final long BURST_NANOS = 300_000_000;
  private static final long PAUSE_NANOS = 50_000_000;

  private TorchPeer() {}

  static List<Comparison> compareSteps(Workload workload) throws IOException {
    return compare(new Training(workload, StepSuite.adam(), true), "step", Training::timeStep);
  }

  static List<Comparison> compareBatches(Workload workload) throws IOException {
    return compare(StepSuite.releasing(workload), "batch", Training::timeBatch);
  }

  private static List<Comparison> compare(
      Training ours, String mode, BiConsumer<Training, Samples> measure) throws IOException {
    Path file = Files.createTempFile("gradwire-bench", ".npz");
    try (ours) {
      double moved = recordFirstStep(ours, file);
      List<String> command =
          Machine.torch(
              "training/torch_worker.py", mode, file.toString(), Long.toString(ours.batchSize));
      try (Ranks theirs = Ranks.alone(command.toArray(String[]::new))) {
        Agreement.check(moved, theirs.read()[0]);
        return List.of(
            Comparison.inTurns(
                "torch",
                times -> times.add(burst(ours, measure)),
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
      NDList all = new NDList(named("images", training.images), named("labels", training.labels));
      for (NDArray weight : weights) {
        all.add(named("gradient" + start.size(), weight.getGradient()));
        start.add(named("weight" + start.size(), weight));
      }
      all.addAll(start).encode(out, NDList.Encoding.NPZ);
      training.trainer.step();
      return Agreement.distance(start, weights);
    }
  }

  private static NDArray named(String name, NDArray array) {
    NDArray copy = array.add(0);
    copy.setName(name);
    return copy;
  }

  private static double burst(Training training, BiConsumer<Training, Samples> measure) {
    Samples times = new Samples();
    for (long start = System.nanoTime(); System.nanoTime() - start < BURST_NANOS; ) {
      measure.accept(training, times);
    }
    LockSupport.parkNanos(PAUSE_NANOS);
    return times.median();
  }
}
