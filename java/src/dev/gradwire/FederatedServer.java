package dev.gradwire;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.translate.TranslateException;
import dev.gradwire.internal.jni.NamedHandles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeHandle;
import dev.gradwire.proto.ClusterSpec;
import dev.gradwire.proto.EvaluationReport;
import dev.gradwire.proto.ModelSpec;
import dev.gradwire.proto.RoundReport;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import java.util.function.LongConsumer;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Holds a global model, gives clients slices of it, and averages their changes back.
 *
 * <pre>{@code
 * try (var server = FederatedServer.builder(model, options).optAddress(address).build()) {
 *   while (server.getRound() < 300) {
 *     System.out.println(server.runRound());   // or simulateRound(trainer)
 *   }
 *   server.finish();
 *   Model trained = server.newModel();
 * }
 * }</pre>
 *
 * <p>One thread drives it. Another may close it, which ends a round unapplied.
 */
public final class FederatedServer implements AutoCloseable {
  private static final Logger logger = LoggerFactory.getLogger(FederatedServer.class);

  private final ScalableModel model;
  private final String token;
  private final NativeHandle server;
  private final AtomicBoolean closing = new AtomicBoolean();
  private boolean inRound;

  private FederatedServer(Builder builder) {
    model = builder.model;
    ClusterSpec network = Cluster.networkOf(builder.security, builder.address);
    token = network.getSecurity().getToken();
    server =
        builder.withFirstWeights(
            handles ->
                new NativeHandle(
                    Native.createFederatedServer(
                        model.spec().toByteArray(),
                        handles,
                        builder.options.settings.toByteArray(),
                        network.toByteArray()),
                    Native::destroyFederatedServer));
  }

  /**
   * Returns a builder.
   *
   * @param model the network
   * @param options how rounds are run
   * @return a new builder
   */
  public static Builder builder(ScalableModel model, FederatedOptions options) {
    return new Builder(model, options);
  }

  /**
   * Runs a round with real clients, until it has its replies or its deadline passes.
   *
   * @return what happened
   * @throws GradwireException if the checkpoint could not be written, the privacy budget is spent,
   *     or this was closed or its thread interrupted
   * @throws IllegalStateException if it has no address
   */
  public synchronized RoundResult runRound() {
    checkReachable();
    return round(null);
  }

  /**
   * Runs a round in this thread, with each client that is drawn in turn. The seed decides it all,
   * unless it has differential privacy.
   *
   * @param trainer every client's code
   * @return what happened
   * @throws IOException if that throws it, when the round changes nothing
   * @throws TranslateException likewise
   */
  public synchronized RoundResult simulateRound(ClientTrainer trainer)
      throws IOException, TranslateException {
    return simulate(Objects.requireNonNull(trainer, "trainer"), this::round);
  }

  /**
   * Has real clients measure the model on their own data, each at its own rate.
   *
   * @param clients how many to draw
   * @return their means
   * @throws GradwireException under secure aggregation or differential privacy, which do not cover
   *     it
   * @throws IllegalStateException if it has no address
   */
  public synchronized EvaluationResult runEvaluation(long clients) {
    checkReachable();
    return evaluation(clients, null);
  }

  /**
   * Does the same in this thread.
   *
   * @param clients how many to draw
   * @param evaluator every client's code, which calls {@link ClientTask#reportMetric}
   * @return their means
   * @throws IOException if that throws it
   * @throws TranslateException likewise
   */
  public synchronized EvaluationResult simulateEvaluation(long clients, ClientTrainer evaluator)
      throws IOException, TranslateException {
    return simulate(
        Objects.requireNonNull(evaluator, "evaluator"), play -> evaluation(clients, play));
  }

  /**
   * Returns whether differential privacy allows no more rounds.
   *
   * @return false without it
   */
  public synchronized boolean isBudgetSpent() {
    return Native.isBudgetSpent(server.handle());
  }

  /**
   * Returns the number of rounds that have been applied, counting those before a resume.
   *
   * @return the next round's number
   */
  public synchronized long getRound() {
    return Native.roundNumber(server.handle());
  }

  /**
   * Returns the port that it listens on.
   *
   * @return 0 if it has no address
   */
  public synchronized int getPort() {
    return Native.federatedPort(server.handle());
  }

  /**
   * Returns a token that lets one client call this server, and under no other number.
   *
   * @param client its number
   * @return the same for as long as the server has the same token
   * @throws IllegalStateException if the server has no token
   */
  public String tokenFor(long client) {
    if (token.isEmpty()) {
      throw new IllegalStateException("this server has no token to derive one from");
    }
    return Native.text(Native.clientToken(Native.utf8(token), client));
  }

  /**
   * Returns a copy of the global model. Its batch norms need {@link StaticBatchNorm#calibrate}.
   *
   * @return a model for the caller to close
   */
  public synchronized Model newModel() {
    long handle = server.handle();
    Model global = model.network.build(model.spec(), 1);
    try {
      Native.globalWeights(handle, NamedHandles.of(global));
      return global;
    } catch (RuntimeException e) {
      global.close();
      throw e;
    }
  }

  /** Tells real clients, for two seconds, that training has ended. No round can follow. */
  public synchronized void finish() {
    Native.finishRounds(server.handle());
  }

  /** Stops. Unless {@link #finish} came first, clients wait for a restart. May be called again. */
  @Override
  public void close() {
    if (Thread.holdsLock(this) && inRound) {
      throw new IllegalStateException("a simulated client cannot close its server");
    }
    if (!closing.getAndSet(true)) {
      Native.stopRounds(server.handle());
      synchronized (this) {
        server.close();
      }
    }
  }

  private void checkReachable() {
    if (getPort() == 0) {
      throw new IllegalStateException(
          "no client can reach this server: give it optAddress, or call simulateRound");
    }
  }

  private <T> T simulate(ClientTrainer code, Function<LongConsumer, T> run)
      throws IOException, TranslateException {
    try {
      return run.apply(
          client -> {
            try {
              FederatedClient.simulate(model, server.handle(), client, code);
            } catch (IOException | TranslateException e) {
              throw new ClientFailure(e);
            }
          });
    } catch (ClientFailure e) {
      if (e.getCause() instanceof IOException) {
        throw (IOException) e.getCause();
      }
      throw (TranslateException) e.getCause();
    }
  }

  private RoundResult round(LongConsumer play) {
    RoundReport report =
        Native.parse(RoundReport.parser(), alone(() -> Native.runRound(server.handle(), play)));
    report.getWarningsList().forEach(warning -> logger.warn("{}", warning));
    return new RoundResult(report);
  }

  private EvaluationResult evaluation(long clients, LongConsumer play) {
    return new EvaluationResult(
        Native.parse(
            EvaluationReport.parser(),
            alone(() -> Native.runEvaluation(server.handle(), clients, play))));
  }

  private byte[] alone(Supplier<byte[]> round) {
    if (inRound) {
      throw new IllegalStateException("a simulated client cannot start a round");
    }
    inRound = true;
    try {
      return round.get();
    } finally {
      inRound = false;
    }
  }

  /** Builds a {@link FederatedServer}. */
  public static final class Builder {
    private final ScalableModel model;
    private final FederatedOptions options;
    private String address = "";
    private Cluster security;
    private Model start;

    private Builder(ScalableModel model, FederatedOptions options) {
      this.model = Objects.requireNonNull(model, "model");
      this.options = Objects.requireNonNull(options, "options");
    }

    /**
     * Listens for real clients. Beyond loopback that needs a token or mutual TLS.
     *
     * @param hostAndPort where. The port 0 picks a free one.
     * @return this builder
     */
    public Builder optAddress(String hostAndPort) {
      address = Objects.requireNonNull(hostAndPort, "hostAndPort");
      return this;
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
     * Starts from the weights of a full-width model, unless there is a checkpoint.
     *
     * @param weights by default a new model, made after seeding DJL's generators
     * @return this builder
     */
    public Builder optStartFrom(Model weights) {
      start = weights;
      return this;
    }

    /**
     * Returns the server, which has resumed from any checkpoint.
     *
     * @return the server
     * @throws GradwireException naming what is wrong with the model, the options or the address
     */
    public FederatedServer build() {
      return new FederatedServer(this);
    }

    /**
     * Writes the spec, the options and the first weights, for {@code gradwire serve --federated}.
     *
     * @param folder which is created if need be
     * @throws IOException if it cannot be written
     */
    public void export(Path folder) throws IOException {
      Files.createDirectories(folder);
      Files.writeString(folder.resolve("model.spec"), model.getSpec());
      Files.writeString(folder.resolve("settings.txtpb"), options.toString());
      withFirstWeights(
          handles -> {
            Native.writeTensors(
                Native.utf8(folder.resolve("weights.safetensors").toString()),
                true,
                handles.utf8Names,
                handles.handles);
            return null;
          });
    }

    private <T> T withFirstWeights(Function<NamedHandles, T> use) {
      ModelSpec spec = model.spec();
      if (start != null) {
        return use.apply(NamedHandles.of(start));
      }
      Engine.getInstance().setRandomSeed(Long.hashCode(options.settings.getSeed()));
      try (Model fresh = model.network.build(spec, 1)) {
        return use.apply(NamedHandles.of(fresh));
      }
    }
  }

  /** Carries a checked exception through the core. */
  private static final class ClientFailure extends RuntimeException {
    private static final long serialVersionUID = 1L;

    ClientFailure(Exception cause) {
      super(cause);
    }
  }
}
