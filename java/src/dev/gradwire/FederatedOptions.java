package dev.gradwire;

import com.google.protobuf.TextFormat;
import dev.gradwire.proto.Federation;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;

/** How federated rounds are run. {@link FederatedServer} checks the settings. Immutable. */
public final class FederatedOptions {
  /** Which positions of a narrowed layer a client gets. */
  public enum Scheme {
    /** FedRolex: a window that moves by the stride in each round. */
    ROLLING,
    /** HeteroFL: always the first. */
    STATIC,
    /** Federated Dropout: a new random set for each client and round. */
    RANDOM,
    /** A window that each layer places by itself in each round, which reaches every weight. */
    COVERING,
    /** Rolling as in FedRolex's own code, which crosses attention's heads. */
    REFERENCE
  }

  /** What the server does with the mean change. */
  public enum ServerOptimizer {
    /** Adds it. */
    FEDAVG,
    /** Adds it with momentum. */
    FEDAVGM,
    /** Adam, with no bias correction. */
    FEDADAM,
    /** Yogi. */
    FEDYOGI
  }

  final Federation settings;

  private FederatedOptions(Federation settings) {
    this.settings = settings;
  }

  /**
   * Returns a builder.
   *
   * @param clients how many there are. They are numbered from 0.
   * @return a new builder
   */
  public static Builder builder(long clients) {
    return new Builder(clients);
  }

  /** Returns the settings as {@code gradwire serve} reads them. */
  @Override
  public String toString() {
    return TextFormat.printer().printToString(settings);
  }

  /** Builds {@link FederatedOptions}. */
  public static final class Builder {
    private final Federation.Builder settings = Federation.newBuilder();

    private Builder(long clients) {
      settings.setClients(clients);
    }

    /**
     * Sets how many replies a round wants.
     *
     * @param count by default, one from every client
     * @return this builder
     */
    public Builder optClientsPerRound(long count) {
      settings.setPerRound(count);
      return this;
    }

    /**
     * Sets the same as a share of all clients, which is rounded up.
     *
     * @param fraction above 0 and at most 1
     * @return this builder
     */
    public Builder optFraction(double fraction) {
      settings.setFraction(fraction);
      return this;
    }

    /**
     * Draws more clients than a round wants. It ends once it has enough replies.
     *
     * @param factor from 1, the default, to 10
     * @return this builder
     */
    public Builder optOverSelection(double factor) {
      settings.setOverSelection(factor);
      return this;
    }

    /**
     * Sets the fewest replies with which a round counts.
     *
     * @param replies 1 by default
     * @return this builder
     */
    public Builder optQuorum(long replies) {
      settings.setQuorum(replies);
      return this;
    }

    /**
     * Sets the longest time that a real round takes.
     *
     * @param deadline 10 minutes by default
     * @return this builder
     */
    public Builder optDeadline(Duration deadline) {
      settings.setDeadlineMillis(deadline.toMillis());
      return this;
    }

    /**
     * Sets how long a client may stall in an upload or a download before it loses its turn.
     *
     * @param limit 20 seconds by default
     * @return this builder
     */
    public Builder optStallLimit(Duration limit) {
      settings.setStallMillis(limit.toMillis());
      return this;
    }

    /**
     * Chooses the scheme.
     *
     * @param scheme rolling by default
     * @return this builder
     */
    public Builder optScheme(Scheme scheme) {
      settings.setScheme(Federation.Scheme.valueOf(scheme.name()));
      return this;
    }

    /**
     * Sets how far a rolling window moves in each round.
     *
     * @param positions 1 by default
     * @return this builder
     */
    public Builder optStride(long positions) {
      settings.setStride(positions);
      return this;
    }

    /**
     * Adds a size of sub-model. With none, every client has the whole model. Fixed rates go to
     * consecutive clients, in the order in which they were added.
     *
     * @param rate above 0 and at most 1
     * @param share of the clients, relative to the other rates' shares
     * @return this builder
     */
    public Builder addRate(double rate, double share) {
      settings.addRatesBuilder().setRate(rate).setShare(share);
      return this;
    }

    /**
     * Draws each client's rate afresh in each round.
     *
     * @param dynamic whether to; by default it keeps one for good
     * @return this builder
     */
    public Builder optDynamicRates(boolean dynamic) {
      settings.setDynamic(dynamic);
      return this;
    }

    /**
     * Sets the seed of the first weights, of every draw, and of the clients' generators.
     *
     * @param seed 0 by default
     * @return this builder
     */
    public Builder optSeed(long seed) {
      settings.setSeed(seed);
      return this;
    }

    /**
     * Weights each reply by its number of samples.
     *
     * @param weight whether to; by default all count the same
     * @return this builder
     */
    public Builder optWeightBySamples(boolean weight) {
      settings.setWeightBySamples(weight);
      return this;
    }

    /**
     * Scales down any client's change whose norm is above a bound.
     *
     * @param norm above 0
     * @return this builder
     */
    public Builder optMaxChangeNorm(double norm) {
      settings.setMaxChangeNorm(norm);
      return this;
    }

    /**
     * Sets when a reply is refused as implausible: if it changes a value by more than so many times
     * the median client's largest change to that tensor in the round before. In the first round the
     * tensor's own values stand for that, and it counts as at least 1.
     *
     * @param factor at least 1, and 30 by default. A variance may have its square
     * @return this builder
     */
    public Builder optMaxGrowth(double factor) {
      settings.setMaxGrowth(factor);
      return this;
    }

    /**
     * Chooses the server's optimizer.
     *
     * @param optimizer FedAvg by default
     * @param rate commonly 0.01 for FedAdam and FedYogi, and otherwise 1
     * @param milestones the rounds from which the rate is halved and the moments start again
     * @return this builder
     */
    public Builder optServerOptimizer(ServerOptimizer optimizer, double rate, long... milestones) {
      settings
          .setOptimizer(Federation.Optimizer.valueOf(optimizer.name()))
          .setServerRate(rate)
          .clearMilestones();
      Arrays.stream(milestones).forEach(settings::addMilestones);
      return this;
    }

    /**
     * Sets the learning rate that clients are told.
     *
     * @param rate 0.01 by default
     * @param decay what it is multiplied by at each milestone
     * @param milestones the numbers of rounds
     * @return this builder
     */
    public Builder optLearningRate(double rate, double decay, long... milestones) {
      settings.setLearningRate(rate).setLearningRateDecay(decay).clearLearningRateMilestones();
      Arrays.stream(milestones).forEach(settings::addLearningRateMilestones);
      return this;
    }

    /**
     * Compresses the clients' changes and, with a codec that only rounds, their sub-models.
     *
     * @param compression with only codecs, rules and the uplink's feedback
     * @return this builder
     */
    public Builder optCompression(Compression compression) {
      settings.setCompression(compression.toString());
      return this;
    }

    /**
     * Turns FedProx on, which keeps clients with unlike data from drifting apart. Gradwire adds its
     * term to the gradients of each client's model.
     *
     * @param mu a client's loss gains mu / 2 times its squared distance from where it began
     * @return this builder
     */
    public Builder optProximal(double mu) {
      settings.setProximal(mu);
      return this;
    }

    /**
     * Buffers rounds (FedBuff), so that none waits for a slow client, and none of their work is
     * lost.
     *
     * @param clients how many train at all times. It is at least the number that a round wants.
     * @return this builder
     */
    public Builder optConcurrency(long clients) {
      settings.setConcurrency(clients);
      return this;
    }

    /**
     * Lets the server see only sums of the clients' changes.
     *
     * @param secure its settings
     * @return this builder
     */
    public Builder optSecureAggregation(SecureAggregation secure) {
      settings.setSecureAggregation(secure.settings);
      return this;
    }

    /**
     * Adds noise that bounds what the model can tell of any one client.
     *
     * @param privacy the budget
     * @return this builder
     */
    public Builder optPrivacy(DifferentialPrivacy privacy) {
      settings.setPrivacy(privacy.settings);
      return this;
    }

    /**
     * Saves after every round, and resumes from the newest.
     *
     * @param folder a folder for this run alone
     * @return this builder
     */
    public Builder optCheckpoint(Path folder) {
      settings.setCheckpointFolder(folder.toAbsolutePath().toString());
      return this;
    }

    /**
     * Returns the options.
     *
     * @return the options
     */
    public FederatedOptions build() {
      return new FederatedOptions(settings.build());
    }
  }
}
