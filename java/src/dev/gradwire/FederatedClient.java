package dev.gradwire;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDList;
import ai.djl.translate.TranslateException;
import dev.gradwire.internal.jni.NamedHandles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeHandle;
import dev.gradwire.proto.Assignment;
import dev.gradwire.proto.ClusterSpec;
import java.io.IOException;
import java.time.Duration;
import java.util.Objects;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A client of a federated server. It only dials out, and may come and go.
 *
 * <pre>{@code
 * FederatedClient.builder(model, "server:29500", 7).build().run(task -> {
 *   // Train task.getModel() as ever, and then
 *   task.report(samples, labels);
 * });
 * }</pre>
 *
 * <p>Before each task it seeds DJL's generators from the server's seed, the round and its number.
 * Immutable: it holds a connection only during {@link #run}.
 */
public final class FederatedClient {
  private static final Logger logger = LoggerFactory.getLogger(FederatedClient.class);

  private final ScalableModel model;
  private final long id;
  private final ClusterSpec network;
  private final double maxRate;
  private final Duration patience;

  private FederatedClient(Builder builder, ClusterSpec network) {
    this.network = network;
    model = builder.model;
    id = builder.id;
    maxRate = builder.maxRate;
    patience = builder.patience;
  }

  /**
   * Returns a builder.
   *
   * @param model with the server's factory
   * @param address the server's {@code HOST:PORT}
   * @param id this client's number
   * @return a new builder
   */
  public static Builder builder(ScalableModel model, String address, long id) {
    return new Builder(model, address, id);
  }

  /**
   * Trains whenever this client is drawn, until the server says that training has ended. A reply
   * that is late or refused is only logged.
   *
   * @param trainer this client's own code
   * @throws IOException if that throws it, after the server has been told not to wait
   * @throws TranslateException likewise
   * @throws GradwireException if the server refuses this client or stays out of reach, or this
   *     thread is interrupted
   */
  public void run(ClientTrainer trainer) throws IOException, TranslateException {
    try (NativeHandle client = open(0)) {
      boolean more = true;
      while (more) {
        more = doTask(client.handle(), trainer, true);
      }
    }
  }

  static void simulate(ScalableModel model, long server, long id, ClientTrainer trainer)
      throws IOException, TranslateException {
    FederatedClient self =
        new FederatedClient(builder(model, "", id), ClusterSpec.getDefaultInstance());
    try (NativeHandle client = self.open(server)) {
      self.doTask(client.handle(), trainer, false);
    }
  }

  private NativeHandle open(long server) {
    return new NativeHandle(
        Native.createFederatedClient(
            server, network.toByteArray(), id, maxRate, patience.toMillis()),
        Native::destroyFederatedClient);
  }

  /** Returns false if there was none. */
  private boolean doTask(long client, ClientTrainer trainer, boolean wait)
      throws IOException, TranslateException {
    Assignment assignment = Native.parse(Assignment.parser(), Native.nextTask(client, wait));
    if (!assignment.hasTicket()) {
      return false;
    }
    Engine.getInstance().setRandomSeed((int) assignment.getSeed());
    try (Model own = model.network.build(assignment.getModel(), assignment.getRate())) {
      ClientTask task = new ClientTask(id, assignment, own);
      try {
        Native.takeTaskWeights(client, NamedHandles.of(own));
        trainer.train(task);
      } catch (IOException | TranslateException | RuntimeException e) {
        decline(client, e);
        throw e;
      }
      byte[] refusal = Native.reply(client, NamedHandles.of(own), task.samples, task.labels);
      if (refusal.length > 0) {
        logger.warn("{}", Native.text(refusal));
      }
    }
    return true;
  }

  private static void decline(long client, Exception cause) {
    try {
      Native.reply(client, NamedHandles.of(new NDList()), 0, new long[0]);
    } catch (GradwireException e) {
      cause.addSuppressed(e);
    }
  }

  /** Builds a {@link FederatedClient}. */
  public static final class Builder {
    private final ScalableModel model;
    private final String address;
    private final long id;
    private Cluster security;
    private double maxRate = 1;
    private Duration patience = Duration.ofMinutes(10);

    private Builder(ScalableModel model, String address, long id) {
      this.model = Objects.requireNonNull(model, "model");
      this.address = Objects.requireNonNull(address, "address");
      this.id = id;
    }

    /**
     * Takes the token and the TLS settings of a cluster, and nothing else of it.
     *
     * @param settings by default those of the environment
     * @return this builder
     */
    public Builder optSecurity(Cluster settings) {
      security = settings;
      return this;
    }

    /**
     * Says how large a sub-model this client can afford.
     *
     * @param rate above 0; 1 by default
     * @return this builder
     */
    public Builder optMaxRate(double rate) {
      maxRate = rate;
      return this;
    }

    /**
     * Sets how long the server may stay out of reach.
     *
     * @param time 10 minutes by default
     * @return this builder
     */
    public Builder optPatience(Duration time) {
      patience = Objects.requireNonNull(time, "time");
      return this;
    }

    /**
     * Returns the client, which has not dialled yet.
     *
     * @return the client
     */
    public FederatedClient build() {
      return new FederatedClient(this, Cluster.networkOf(security, address));
    }
  }
}
