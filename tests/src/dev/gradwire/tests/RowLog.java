package dev.gradwire.tests;

import static dev.gradwire.tests.RowWorker.EPOCHS;
import static dev.gradwire.tests.RowWorker.ROWS;
import static dev.gradwire.tests.RowWorker.VALIDATION_ROWS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Reads what {@link RowWorker}s have printed. */
final class RowLog {
  private RowLog() {}

  static void await(Callable<Boolean> condition) throws Exception {
    for (int tries = 0; !condition.call(); tries++) {
      assertTrue(tries < 600, "it never came about");
      Thread.sleep(200);
    }
  }

  static void assertValidatesEverything(String witness, String all) {
    assertEquals(EPOCHS, ends(witness).size());
    for (int end : ends(witness)) {
      assertEquals(range(VALIDATION_ROWS), rows(all, "validating", end, end + 1), all);
    }
    for (MatchResult each : lines(witness, "epoch ends")) {
      assertEquals((VALIDATION_ROWS - 1) / 2.0, Double.parseDouble(each.group(2)), 1e-4);
    }
  }

  /** Returns the rows of each epoch. The witness is the output of a worker that saw all end. */
  static List<List<Integer>> epochs(String witness, String all) {
    List<List<Integer>> epochs = new ArrayList<>();
    int first = 0;
    for (int end : ends(witness)) {
      epochs.add(rows(all, "training", first, end));
      first = end;
    }
    return epochs;
  }

  static List<Integer> ends(String output) {
    return lines(output, "epoch ends").stream()
        .map(each -> Integer.parseInt(each.group(1)))
        .collect(Collectors.toList());
  }

  static List<Integer> rows(String output, String what, int firstStep, int endStep) {
    return lines(output, what).stream()
        .filter(each -> Integer.parseInt(each.group(1)) >= firstStep)
        .filter(each -> Integer.parseInt(each.group(1)) < endStep)
        .flatMap(each -> Stream.of(each.group(2).split(", ")))
        .map(each -> (int) Float.parseFloat(each))
        .sorted()
        .collect(Collectors.toList());
  }

  static List<MatchResult> lines(String output, String what) {
    return Pattern.compile(what + " at (\\d+): \\[?([^]\n]*)")
        .matcher(output)
        .results()
        .collect(Collectors.toList());
  }

  static List<List<Integer>> everyRow(int epochs) {
    return Stream.generate(() -> range(ROWS))
        .limit(epochs)
        .collect(Collectors.toCollection(ArrayList::new));
  }

  static List<Integer> range(int end) {
    return IntStream.range(0, end).boxed().collect(Collectors.toList());
  }

  static List<Integer> sorted(List<Integer> some, List<Integer> more) {
    return Stream.concat(some.stream(), more.stream()).sorted().collect(Collectors.toList());
  }
}
