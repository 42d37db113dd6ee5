package dev.gradwire.bench;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.training.GradientCollector;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.examples.Images;
import java.io.BufferedReader;
import java.io.IOException;

/**
 * A JVM that trains the races' perceptron: {@code FailoverWorker report|turns SPEC}. With {@code
 * report} it trains until it is killed, and prints the number and {@link System#nanoTime} of each
 * step that it took part in. With {@code turns} it trains a few batches for each line of input, and
 * answers with the mean of their milliseconds and the last loss.
 */
final class FailoverWorker {
  static final int WORKERS = 4;

  /** The records that one worker brings to a step. */
  static final int SHARE = RaceWorker.BATCH / WORKERS;

  private static final int BATCHES_IN_TURN = 5;

  private final NDList data;
  private final Perceptron perceptron;

  private FailoverWorker(String spec) throws IOException {
    data = RaceWorker.read(NDManager.newBaseManager(), Images.Part.TRAIN);
    perceptron = new Perceptron(spec, Tracker.fixed(0.001f), 1, RaceWorker.WIDTHS);
  }

  public static void main(String[] args) throws IOException {
    Machine.flushDenormals();
    FailoverWorker worker = new FailoverWorker(args[1]);
    if (args[0].equals("report")) {
      worker.report();
    } else {
      worker.takeTurns();
    }
  }

  private void report() {
    while (!System.out.checkError()) {
      long next = perceptron.gradwire.getStep() + 1;
      batch();
      // A worker that was given up, and has caught up with the others, has not trained a step.
      if (perceptron.gradwire.getStep() == next) {
        System.out.println(next + " " + System.nanoTime());
      }
    }
  }

  private void takeTurns() throws IOException {
    for (BufferedReader input = Machine.input(); input.readLine() != null; ) {
      perceptron.gradwire.barrier();
      long start = System.nanoTime();
      float loss = 0;
      for (int i = 0; i < BATCHES_IN_TURN; i++) {
        loss = batch();
      }
      System.out.println((System.nanoTime() - start) / 1e6 / BATCHES_IN_TURN + " " + loss);
    }
  }

  /** Finds its records from the job's step, as a restarted worker must. Returns the loss. */
  private float batch() {
    long inEpoch = data.get(1).size() / RaceWorker.BATCH;
    long first =
        perceptron.gradwire.getStep() % inEpoch * RaceWorker.BATCH
            + perceptron.gradwire.getCluster().getRank() * SHARE;
    float value;
    try (NDScope scope = new NDScope();
        GradientCollector collector = perceptron.trainer.newGradientCollector()) {
      scope.suppressNotUsedWarning();
      NDArray loss =
          perceptron.loss(
              data.get(0).get("{}:{}", first, first + SHARE),
              data.get(1).get("{}:{}", first, first + SHARE));
      collector.backward(loss);
      value = loss.getFloat();
    }
    perceptron.trainer.step();
    return value;
  }
}
