package dev.gradwire;

import ai.djl.translate.TranslateException;
import java.io.IOException;

/** What a program does while its model has the averages of its weights, such as to validate. */
@FunctionalInterface
public interface EmaTask {
  /**
   * Uses the model. It must not step.
   *
   * @throws IOException if data cannot be read, or the model cannot be saved
   * @throws TranslateException if data cannot be processed
   */
  void run() throws IOException, TranslateException;
}
