package dev.gradwire;

import java.nio.charset.StandardCharsets;

/** A failure in Gradwire's native core, or in loading it. The message names the cause. */
public class GradwireException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /**
   * Constructs an exception.
   *
   * @param message what went wrong
   */
  public GradwireException(String message) {
    super(message);
  }

  /**
   * Constructs an exception with a cause.
   *
   * @param message what went wrong
   * @param cause the failure behind it
   */
  public GradwireException(String message, Throwable cause) {
    super(message, cause);
  }

  /** Called from native code. */
  private GradwireException(byte[] utf8) {
    super(new String(utf8, StandardCharsets.UTF_8));
  }
}
