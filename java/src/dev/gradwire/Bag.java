package dev.gradwire;

import dev.gradwire.proto.LookupSpec;

/**
 * How an {@link EmbeddingTables} block pools several ids into one row. A bag is the last axis of
 * the ids, unless it has offsets. An empty bag gives zeros. Immutable.
 */
public final class Bag {
  final LookupSpec.Feature spec;

  private Bag(LookupSpec.Feature.Builder spec) {
    this.spec = spec.build();
  }

  /**
   * Adds up the rows.
   *
   * @return a bag with neither offsets nor weights
   */
  public static Bag sum() {
    return new Bag(LookupSpec.Feature.newBuilder().setPooling(1));
  }

  /**
   * Takes the mean of the rows. With weights it divides by their sum, and gives zeros if that is 0.
   *
   * @return a bag with neither offsets nor weights
   */
  public static Bag mean() {
    return new Bag(LookupSpec.Feature.newBuilder().setPooling(2));
  }

  /**
   * Has the ids be a vector, and the next input say where each bag starts in that, beginning with
   * 0.
   *
   * @return a new bag
   */
  public Bag withOffsets() {
    return new Bag(spec.toBuilder().setHasOffsets(true));
  }

  /**
   * Has one more input follow, with a weight for each id. A weight of 0 leaves out padding.
   *
   * @return a new bag
   */
  public Bag withWeights() {
    return new Bag(spec.toBuilder().setHasWeights(true));
  }
}
