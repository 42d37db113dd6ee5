package dev.gradwire;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Block;
import ai.djl.training.ParameterStore;
import ai.djl.util.PairList;
import dev.gradwire.internal.jni.Native;
import java.util.Collection;
import java.util.List;

/**
 * Tells a model's factory how wide its layers are for one client. It is the only place that rounds,
 * so a factory may multiply what it returns, but must say if it divides it. It serves one call of
 * the factory. Not safe for concurrent use.
 */
public final class Widths {
  private final double rate;
  private final Collection<Integer> fullWidthCalls;

  /** The full width that each call has asked about. */
  private final List<Integer> asked;

  Widths(double rate, Collection<Integer> fullWidthCalls, List<Integer> asked) {
    this.rate = rate;
    this.fullWidthCalls = fullWidthCalls;
    this.asked = asked;
  }

  /**
   * Narrows a width.
   *
   * @param full the global model's
   * @return that times the rate, rounded up
   */
  public int of(int full) {
    return of(full, 1);
  }

  /**
   * Narrows a width that attention's heads share, or that the factory divides.
   *
   * @param full the global model's
   * @param heads a divisor of it
   * @return that times the rate, rounded up to a multiple of {@code heads}
   * @throws IllegalArgumentException if either is below 1, or {@code heads} is not a divisor
   */
  public int of(int full, int heads) {
    if (full < 1 || heads < 1 || full % heads != 0) {
      throw new IllegalArgumentException(
          "a width must be above 0 and a multiple of its heads, but is " + full + " with " + heads);
    }
    asked.add(full);
    return fullWidthCalls.contains(asked.size() - 1)
        ? full
        : (int) Native.keptWidth(full, heads, rate);
  }

  /**
   * Returns the client's rate.
   *
   * @return above 0, and 1 for the global model
   */
  public double getRate() {
    return rate;
  }

  /**
   * Returns HeteroFL's scaler, to follow the layer that was sized last. It divides by the rate in
   * training, unless that layer keeps its full width, and does nothing in evaluation.
   *
   * @return a new block
   */
  public Block scaler() {
    return new Scaler(fullWidthCalls.contains(asked.size() - 1) ? 1 : rate);
  }

  private static final class Scaler extends AbstractBlock {
    private final double rate;

    Scaler(double rate) {
      this.rate = rate;
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
      return training && rate < 1
          ? new NDList(inputs.singletonOrThrow().div((float) rate))
          : inputs;
    }

    @Override
    public Shape[] getOutputShapes(Shape[] inputShapes) {
      return inputShapes;
    }
  }
}
