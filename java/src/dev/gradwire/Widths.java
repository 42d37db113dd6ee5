package dev.gradwire;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Block;
import ai.djl.training.ParameterStore;
import ai.djl.util.PairList;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.model.WidthCalls;

/**
 * Tells a model's factory how wide its layers are for one client. It is the only place that rounds,
 * so a factory may multiply what it returns, but must say if it divides it. It serves one call of
 * the factory. Not safe for concurrent use.
 */
public final class Widths {
  private final WidthCalls calls;

  Widths(WidthCalls calls) {
    this.calls = calls;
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
    calls.ask(full);
    return calls.isHeld() ? full : (int) Native.keptWidth(full, heads, calls.rate);
  }

  /**
   * Returns the client's rate, which may serve as a network's width multiplier. However the factory
   * rounds, DJL's layers end with the widths in the spec. If the factory throws, as when it rounds
   * a width to 0, it is run again, and this then returns the next power of two.
   *
   * @return above 0, and 1 for the global model
   */
  public double getRate() {
    return calls.readMultiplier();
  }

  /**
   * Returns HeteroFL's scaler, to follow the layer that was sized last. It divides by the rate in
   * training, unless that layer keeps its full width, and does nothing in evaluation.
   *
   * @return a new block
   */
  public Block scaler() {
    return new Scaler(calls.isHeld() ? 1 : calls.rate);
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
