package dev.gradwire;

import dev.gradwire.proto.Traffic;
import java.util.Locale;

/**
 * The bytes of the tensors that one worker's steps have sent and received, as they were serialized.
 * The last exchange counts; joining, checkpoints and the messages' headers do not. Immutable.
 */
public final class ByteCounts {
  static final ByteCounts NONE = new ByteCounts(Traffic.getDefaultInstance());

  private final Traffic traffic;

  ByteCounts(Traffic traffic) {
    this.traffic = traffic;
  }

  /**
   * Returns the bytes sent to the shards.
   *
   * @return the bytes
   */
  public long getUp() {
    return traffic.getUp();
  }

  /**
   * Returns the bytes received from the shards.
   *
   * @return the bytes
   */
  public long getDown() {
    return traffic.getDown();
  }

  /**
   * Returns what the parameters would have taken in each direction with no compression.
   *
   * @return the bytes
   */
  public long getDense() {
    return traffic.getDense();
  }

  /**
   * Returns how many times fewer bytes were moved than with no compression.
   *
   * @return the ratio over both directions, or 1 before any step
   */
  public double getRatio() {
    return getUp() + getDown() == 0 ? 1 : 2.0 * getDense() / (getUp() + getDown());
  }

  ByteCounts plus(ByteCounts other) {
    return new ByteCounts(
        Traffic.newBuilder()
            .setUp(getUp() + other.getUp())
            .setDown(getDown() + other.getDown())
            .setDense(getDense() + other.getDense())
            .build());
  }

  @Override
  public String toString() {
    return String.format(
        Locale.ROOT,
        "%,d bytes up and %,d down, %.1f times fewer than dense",
        getUp(),
        getDown(),
        getRatio());
  }
}
