package dev.gradwire;

import dev.gradwire.proto.Federation;

/**
 * A bound on what a federated model can tell of any one client. {@link FederatedServer} checks it.
 * Immutable.
 */
public final class DifferentialPrivacy {
  final Federation.Privacy settings;

  private DifferentialPrivacy(Federation.Privacy settings) {
    this.settings = settings;
  }

  /**
   * Returns a budget, with adaptive clipping.
   *
   * @param epsilon above 0. The smaller it is, the more noise there is.
   * @param delta above 0, and below 1 over the number of clients
   * @param rounds how many rounds share the budget. No more can be run.
   * @return the settings
   */
  public static DifferentialPrivacy of(double epsilon, double delta, long rounds) {
    return new DifferentialPrivacy(
        Federation.Privacy.newBuilder()
            .setEpsilon(epsilon)
            .setDelta(delta)
            .setRounds(rounds)
            .build());
  }

  /**
   * Scales every change down to one norm, in all rounds.
   *
   * @param norm about that of a usual change
   * @return other settings
   */
  public DifferentialPrivacy withFixedClipping(double norm) {
    return new DifferentialPrivacy(settings.toBuilder().setClipNorm(norm).build());
  }

  /**
   * Has the norm follow the median client's, by about a tenth in each round at most.
   *
   * @param firstNorm 0.1 by default
   * @return other settings
   */
  public DifferentialPrivacy withAdaptiveClipping(double firstNorm) {
    return new DifferentialPrivacy(settings.toBuilder().setFirstClipNorm(firstNorm).build());
  }
}
