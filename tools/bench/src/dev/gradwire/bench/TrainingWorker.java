package dev.gradwire.bench;

import dev.gradwire.Gradwire;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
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
    /** With every option that saves time. */
    FAST
  }

  enum Timed {
    STEP,
    BATCH
  }

  private TrainingWorker() {}

  static List<String> command(Workload workload, Side side, Timed timed, boolean hugePages) {
    List<String> words =
        new ArrayList<>(List.of("env", "THP_MEM_ALLOC_ENABLE=" + (hugePages ? 1 : 0)));
    words.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    for (String name : List.of("gradwire.runfiles", Workload.MODULE)) {
      words.add("-D" + name + "=" + System.getProperty(name));
    }
    words.addAll(
        List.of(
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-cp",
            System.getProperty("java.class.path")));
    words.addAll(
        List.of(TrainingWorker.class.getName(), workload.name(), side.name(), timed.name()));
    return words;
  }

  public static void main(String[] args) throws IOException {
    Machine.flushDenormals();
    Side side = Side.valueOf(args[1]);
    boolean isFast = side == Side.FAST;
    List<Gradwire> listeners =
        side == Side.STOCK
            ? List.of()
            : List.of(
                Gradwire.builder().optFastOperators(isFast).optReleaseGradients(isFast).build());
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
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
