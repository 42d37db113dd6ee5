package dev.gradwire.bench;

import dev.gradwire.Gradwire;
import java.io.BufferedReader;
import java.io.IOException;
import java.util.List;

/**
 * A trainer with Adam in a JVM of its own, since Gradwire's tensor cache and fast operators would
 * also reach a peer in the same one. It first answers with the loss of its first batch. Then, for
 * each line of input, it answers with the median milliseconds of a burst, and its peak memory in
 * MiB.
 */
final class TrainingWorker {
  enum Side {
    STOCK,
    LISTENER,
    FAST,
    MIXED;

    List<Gradwire> listeners() {
      return this == STOCK
          ? List.of()
          : List.of(
              Gradwire.builder()
                  .optFastOperators(this == FAST)
                  .optMixedPrecision(this == MIXED)
                  .build());
    }
  }

  enum Timed {
    STEP,
    BATCH
  }

  private TrainingWorker() {}

  static List<String> command(Workload workload, Side side, Timed timed, boolean hugePages) {
    List<String> variables = List.of(Machine.hugePages(hugePages));
    return Machine.java(
        TrainingWorker.class, variables, workload.name(), side.name(), timed.name());
  }

  public static void main(String[] args) throws IOException {
    Machine.flushDenormals();
    List<Gradwire> listeners = Side.valueOf(args[1]).listeners();
    BufferedReader input = Machine.input();
    try (Training training = new Training(Workload.valueOf(args[0]), StepSuite.adam(), listeners)) {
      System.out.println(training.firstLoss());
      while (input.readLine() != null) {
        double millis =
            training.burst(
                Timed.valueOf(args[2]) == Timed.STEP ? Training::timeStep : Training::timeBatch);
        System.out.println(millis + " " + Machine.peakMemory());
      }
    }
  }
}
