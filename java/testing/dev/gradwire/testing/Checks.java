package dev.gradwire.testing;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import org.junit.jupiter.api.function.Executable;

/** Assertions that many tests share. */
public final class Checks {
  private Checks() {}

  /** Asserts that each value is within {@code tolerance} times the larger of 1 and its size. */
  public static void assertClose(float[] expected, float[] actual, double tolerance) {
    assertEquals(expected.length, actual.length);
    for (int i = 0; i < expected.length; i++) {
      assertTrue(Float.isFinite(expected[i]), "element " + i + " is not finite");
      assertEquals(
          expected[i], actual[i], tolerance * Math.max(1, Math.abs(expected[i])), "element " + i);
    }
  }

  /** Asserts that {@code action} throws this type, with {@code text} in its message. */
  public static void assertRefused(
      Class<? extends Throwable> type, String text, Executable action) {
    assertContains(assertThrows(type, action).getMessage(), text);
  }

  public static void assertContains(String whole, String part) {
    assertTrue(whole.contains(part), () -> "\"" + part + "\" is not in: " + whole);
  }

  /** Returns what is logged while {@code action} runs. */
  public static String logOf(Executable action) {
    PrintStream original = System.err;
    ByteArrayOutputStream log = new ByteArrayOutputStream();
    System.setErr(new PrintStream(log, true, StandardCharsets.UTF_8));
    try {
      assertDoesNotThrow(action);
    } finally {
      System.setErr(original);
    }
    return log.toString(StandardCharsets.UTF_8);
  }
}
