package dev.gradwire.bench;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.GradientCollector;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.examples.Samples;
import java.io.BufferedReader;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Dense batches of two Java workers, with and without pushes during the backward pass. For each
 * line of input, a worker answers with the milliseconds of a batch, its loss, and the milliseconds
 * of its backward pass.
 */
final class OverlapCase {
  private static final int LAYERS = 12;
  private static final int WIDTH = 512;
  private static final int BATCH = 1024;
  private static final double MEGABITS = LAYERS * WIDTH * WIDTH * 32e-6;

  private OverlapCase() {}

  /**
   * Each worker hosts half of the model, so a push and a pull each carry half of it. In the first
   * row the two together take as long as the backward pass, and in the second the push alone does.
   */
  static List<Comparison> run() throws IOException {
    Samples backward = new Samples();
    try (Ranks job = new Ranks(2, Ranks.LOOPBACK, rank -> command("off"))) {
      for (int batch = 0; batch < 15; batch++) {
        backward.add(job.ask()[2] / 1000);
      }
    }
    List<Comparison> rows = new ArrayList<>();
    for (int halves = 2; halves > 0; halves--) {
      int megabits = (int) (MEGABITS * halves / 2 / backward.median());
      System.err.printf("%d Mb/s, for a backward pass of %.3f s%n", megabits, backward.median());
      // Packet by packet, the link itself would take the cores that the backward pass needs.
      try (ShapedLink link = new ShapedLink(megabits, 0, 128);
          Ranks ours = link.start(command("on"));
          Ranks plain = link.start(command("off"))) {
        rows.add(ours.against("plain", plain).within(halves == 2 ? "both" : "push"));
      }
    }
    return rows;
  }

  private static List<String> command(String overlap) {
    return Machine.java(OverlapCase.class, List.of("GRADWIRE_INSECURE=true"), "overlap=" + overlap);
  }

  public static void main(String[] args) throws IOException {
    Machine.flushDenormals();
    int[] widths = new int[LAYERS + 1];
    Arrays.fill(widths, WIDTH);
    try (Perceptron worker = new Perceptron(args[0], Tracker.fixed(0.001f), 1, widths)) {
      NDManager manager = worker.model.getNDManager();
      NDArray inputs = manager.randomNormal(new Shape(BATCH, WIDTH));
      NDArray labels = manager.arange((float) BATCH).mod(WIDTH);
      for (BufferedReader input = Machine.input(); input.readLine() != null; ) {
        worker.gradwire.barrier();
        long start = System.nanoTime();
        String rest;
        try (NDScope scope = new NDScope();
            GradientCollector collector = worker.trainer.newGradientCollector()) {
          scope.suppressNotUsedWarning();
          NDArray loss = worker.loss(inputs, labels);
          long middle = System.nanoTime();
          collector.backward(loss);
          rest = " " + loss.getFloat() + " " + (System.nanoTime() - middle) / 1e6;
        }
        worker.trainer.step();
        System.out.println((System.nanoTime() - start) / 1e6 + rest);
      }
    }
  }
}
