package dev.gradwire.bench;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import java.util.List;
import java.util.stream.Collectors;

/** Checks that two sides, starting from the same weights, move them in the same way. */
final class Agreement {
  /**
   * Not tighter, because Adam scales up gradients that are nothing but rounding, such as that of a
   * bias before a batch norm.
   */
  private static final double TOLERANCE = 0.05;

  /** How far apart a number may be that both sides compute, and only round differently. */
  static final double ROUNDING = 1e-3;

  private Agreement() {}

  static void check(List<NDArray> ours, List<NDArray> theirs, Runnable moveBoth) {
    List<NDArray> start = theirs.stream().map(each -> each.add(0)).collect(Collectors.toList());
    moveBoth.run();
    double moved = distance(theirs, start);
    double apart = distance(theirs, ours);
    start.forEach(NDArray::close);
    if (!(apart < TOLERANCE * moved)) {
      throw new IllegalStateException(
          "the two sides disagree: the peer's weights moved by "
              + moved
              + ", and ours are "
              + apart
              + " from them");
    }
  }

  /** Checks a number that each side has worked out, such as how far its weights moved. */
  static void check(double ours, double theirs) {
    check(ours, theirs, ROUNDING);
  }

  static void check(double ours, double theirs, double tolerance) {
    if (!(Math.abs(ours / theirs - 1) < tolerance)) {
      throw new IllegalStateException("our result is " + ours + ", and the peer's " + theirs);
    }
  }

  static double distance(List<NDArray> a, List<NDArray> b) {
    double squares = 0;
    for (int i = 0; i < a.size(); i++) {
      try (NDScope scope = new NDScope()) {
        scope.suppressNotUsedWarning();
        squares += a.get(i).sub(b.get(i)).square().sum().getFloat();
      }
    }
    return Math.sqrt(squares);
  }
}
