package dev.gradwire.bench;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.core.Linear;
import ai.djl.training.GradientCollector;
import dev.gradwire.BlockOptimizer;
import dev.gradwire.Cluster;
import dev.gradwire.Gradwire;
import java.io.BufferedReader;
import java.io.IOException;
import java.util.List;

/**
 * A JVM in a job with no compression. With {@code steps} it answers as {@code cluster_worker steps}
 * does. With {@code memory} it trains a large model, and answers with its peak memory in MiB:
 * before it made the model, after training, and after closing.
 */
final class ClusterWorker {
  private static final int ELEMENTS = 1 << 24;

  private ClusterWorker() {}

  static List<String> command(String mode) {
    return Machine.java(ClusterWorker.class, List.of("GRADWIRE_INSECURE=true"), mode);
  }

  public static void main(String[] args) throws IOException {
    Machine.flushDenormals();
    Cluster cluster = Cluster.fromEnvironment().toBuilder().optSumOverWorkers(true).build();
    Gradwire gradwire = Gradwire.builder().optCluster(cluster).build();
    if (args[0].equals("steps")) {
      steps(gradwire);
      return;
    }
    double before = Machine.peakMemory();
    double whileTraining;
    try (Training training = new Training(Workload.HUGE, StepSuite.adam(), List.of(gradwire))) {
      for (int batch = 0; batch < 12; batch++) {
        training.batch();
      }
      whileTraining = Machine.peakMemory();
    }
    System.out.println(before + " " + whileTraining + " " + Machine.peakMemory());
  }

  private static void steps(Gradwire gradwire) throws IOException {
    NDManager manager = NDManager.newBaseManager();
    NDArray weights = manager.zeros(new Shape(1, ELEMENTS));
    Block block = Linear.builder().setUnits(1).optBias(false).build();
    Parameter parameter = block.getParameters().valueAt(0);
    parameter.setArray(weights);
    weights.setRequiresGradient(true);
    NDArray pattern =
        manager.arange((float) ELEMENTS).muli(gradwire.getCluster().getRank() + 1).cos();
    BlockOptimizer optimizer = gradwire.newOptimizer(block, StepSuite.adam());
    for (BufferedReader input = Machine.input(); input.readLine() != null; ) {
      try (NDScope scope = new NDScope();
          GradientCollector collector = manager.getEngine().newGradientCollector()) {
        scope.suppressNotUsedWarning();
        collector.backward(weights.mul(weights.stopGradient().add(pattern)).sum());
      }
      gradwire.barrier();
      long start = System.nanoTime();
      optimizer.step();
      double millis = (System.nanoTime() - start) / 1e6;
      gradwire.barrier();
      try (NDArray norm = weights.norm()) {
        System.out.println(millis + " " + norm.getFloat());
      }
    }
  }
}
