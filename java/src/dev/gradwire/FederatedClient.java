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
import java.nio.file.Path;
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
  private final int fewestInSum;
  private final String memoryFile;

  private FederatedClient(Builder builder, ClusterSpec network) {
    this.network = network;
    model = builder.model;
    id = builder.id;
    maxRate = builder.maxRate;
    patience = builder.patience;
    fewestInSum = builder.fewestInSum;
    memoryFile = builder.memoryFile;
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
   * that is late or refused is only logged. It declines evaluations.
   *
   * @param trainer this client's own code
   * @throws IOException if that throws it, after the server has been told not to wait
   * @throws TranslateException likewise
   * @throws GradwireException if the server refuses this client or stays out of reach, or this
   *     thread is interrupted
   */
  public void run(ClientTrainer trainer) throws IOException, TranslateException {
    run(trainer, task -> {});
  }

  /**
   * Does the same, and also measures the model whenever the server asks for that.
   *
   * @param trainer this client's own code
   * @param evaluator which calls {@link ClientTask#reportMetric}. What it does to the model is
   *     lost.
   * @throws IOException if either throws it, after the server has been told not to wait
   * @throws TranslateException likewise
   */
  public void run(ClientTrainer trainer, ClientTrainer evaluator)
      throws IOException, TranslateException {
    try (NativeHandle client = open(0)) {
      boolean more = true;
      while (more) {
        more = doTask(client.handle(), trainer, evaluator, true);
      }
    }
  }

  static void simulate(ScalableModel model, long server, long id, ClientTrainer trainer)
      throws IOException, TranslateException {
    FederatedClient self =
        new FederatedClient(builder(model, "", id), ClusterSpec.getDefaultInstance());
    try (NativeHandle client = self.open(server)) {
      self.doTask(client.handle(), trainer, trainer, false);
    }
  }

  private NativeHandle open(long server) {
    return new NativeHandle(
        Native.createFederatedClient(
            server,
            network.toByteArray(),
            id,
            maxRate,
            patience.toMillis(),
            fewestInSum,
            Native.utf8(memoryFile)),
        Native::destroyFederatedClient);
  }

  /** Returns false if there was none. */
  private boolean doTask(long client, ClientTrainer trainer, ClientTrainer evaluator, boolean wait)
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
        (assignment.getIsEvaluation() ? evaluator : trainer).train(task);
      } catch (IOException | TranslateException | RuntimeException e) {
        decline(client, e);
        throw e;
      }
      byte[] refusal =
          Native.reply(client, NamedHandles.of(own), task.told.build().toByteArray(), task.labels);
      if (refusal.length > 0) {
        logger.warn("{}", Native.text(refusal));
      }
    }
    return true;
  }

  private static void decline(long client, Exception cause) {
    try {
      Native.reply(client, NamedHandles.of(new NDList()), new byte[0], new long[0]);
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
    private int fewestInSum;
    private String memoryFile = "";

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
     * Takes part only in secure sums of at least so many clients. If the server wants anything
     * else, {@link #run} throws before any training.
     *
     * @param fewestClients by default the client does as the server says
     * @return this builder
     */
    public Builder optRequireSecureAggregation(int fewestClients) {
      if (fewestClients < 2) {
        throw new IllegalArgumentException(
            "a secure sum has at least 2 clients, not " + fewestClients);
      }
      fewestInSum = fewestClients;
      return this;
    }

    /**
     * Keeps the client's local tensors and its codec's residual on disk, to have them after a
     * restart.
     *
     * @param file for this client alone; by default they are only in memory
     * @return this builder
     */
    public Builder optMemoryFile(Path file) {
      memoryFile = file.toAbsolutePath().toString();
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
