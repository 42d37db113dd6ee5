package dev.gradwire;

import ai.djl.translate.TranslateException;
import java.io.IOException;

/** A federated client's own code. The same one serves a simulation and a real server. */
@FunctionalInterface
public interface ClientTrainer {
  /**
   * Trains the task's model on this client's data, and then calls {@link ClientTask#report}.
   * Without that call, the client sits the round out.
   *
   * @param task valid until this returns
   * @throws IOException if the data cannot be read
   * @throws TranslateException if the data cannot be processed
   */
  void train(ClientTask task) throws IOException, TranslateException;
}
