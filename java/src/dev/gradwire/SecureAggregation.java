package dev.gradwire;

import dev.gradwire.proto.Federation;

/**
 * The settings with which a federated server sees only sums of its clients' changes. {@link
 * FederatedServer} checks them. Immutable.
 */
public final class SecureAggregation {
  final Federation.SecureAggregation settings;

  private SecureAggregation(Federation.SecureAggregation settings) {
    this.settings = settings;
  }

  /**
   * Returns the default settings for sums of a given size.
   *
   * @param fewestClients in any sum that the server can uncover. At least 2.
   * @return the settings
   */
  public static SecureAggregation of(int fewestClients) {
    return new SecureAggregation(
        Federation.SecureAggregation.newBuilder().setFewestClients(fewestClients).build());
  }

  /**
   * Sets how many others a client masks its change with. More cost more time, and bear more
   * dropouts.
   *
   * @param count an even number; by default 32, or twice the fewest clients if that is more
   * @return other settings
   */
  public SecureAggregation withNeighbours(int count) {
    return new SecureAggregation(settings.toBuilder().setNeighbours(count).build());
  }

  /**
   * Sets the size that a value's change is cut to. The smaller it is, the finer are the steps.
   *
   * @param size 8 by default
   * @return other settings
   */
  public SecureAggregation withMaxChange(double size) {
    return new SecureAggregation(settings.toBuilder().setMaxChange(size).build());
  }

  /**
   * Sets the most that a client counts for, if replies are weighted by their samples.
   *
   * @param samples 1000 by default
   * @return other settings
   */
  public SecureAggregation withMaxSamples(long samples) {
    return new SecureAggregation(settings.toBuilder().setMaxSamples(samples).build());
  }
}
