package dev.gradwire;

import ai.djl.Model;
import dev.gradwire.proto.Assignment;
import dev.gradwire.proto.ClientRequest;

/**
 * One client's work in one federated round. It lasts until {@link ClientTrainer#train} returns. Not
 * safe for concurrent use.
 */
public final class ClientTask {
  private final long client;
  private final Assignment assignment;
  private final Model model;

  final ClientRequest.Evaluation.Builder told = ClientRequest.Evaluation.newBuilder();
  long[] labels = {};

  ClientTask(long client, Assignment assignment, Model model) {
    this.client = client;
    this.assignment = assignment;
    this.model = model;
  }

  /**
   * Returns the sub-model, which Gradwire closes.
   *
   * @return an initialized model with this round's weights
   */
  public Model getModel() {
    return model;
  }

  /**
   * Returns the client's number.
   *
   * @return from 0
   */
  public long getClient() {
    return client;
  }

  /**
   * Returns the round's number.
   *
   * @return from 0
   */
  public long getRound() {
    return assignment.getTicket().getRound();
  }

  /**
   * Returns the sub-model's width, relative to the global model's.
   *
   * @return above 0 and at most 1
   */
  public double getRate() {
    return assignment.getRate();
  }

  /**
   * Returns the round's learning rate.
   *
   * @return above 0
   */
  public float getLearningRate() {
    return (float) assignment.getLearningRate();
  }

  /**
   * Says what the model was trained on. Besides the weights, this is all that leaves the client.
   *
   * @param samples the number of records
   * @param labels those that the client holds, with any repeats. It writes only their rows of the
   *     output layer and of a token embedding or, given none, all.
   */
  public void report(long samples, long... labels) {
    told.setSamples(samples);
    this.labels = labels.clone();
  }

  /**
   * In an evaluation, gives one of its results. Call {@link #report} too, with the number of
   * samples.
   *
   * @param name such as "accuracy", of at most 100 bytes
   * @param mean over this client's samples
   */
  public void reportMetric(String name, double mean) {
    told.putMetrics(name, mean);
  }
}
