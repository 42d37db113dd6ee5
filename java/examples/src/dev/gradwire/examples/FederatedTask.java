package dev.gradwire.examples;

import ai.djl.Model;
import ai.djl.translate.TranslateException;
import dev.gradwire.ClientTask;
import dev.gradwire.FederatedOptions;
import dev.gradwire.ScalableModel;
import java.io.IOException;

/** Something for simulated clients to learn. */
interface FederatedTask {
  /** Says what it is, in a line. */
  String describe();

  ScalableModel model();

  /** Has the clients, their rates, how many a round takes, and the learning rate. */
  FederatedOptions.Builder options(int rounds);

  /** Is every client's code. */
  void train(ClientTask task) throws IOException, TranslateException;

  /** Names what {@link #score} measures. */
  String measure();

  double score(Model global) throws IOException, TranslateException;
}
