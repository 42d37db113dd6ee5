package dev.gradwire.nn;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.DataType;
import ai.djl.nn.Block;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.training.ParameterStore;
import dev.gradwire.internal.djl.ArraySpy;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import java.lang.ref.Reference;

/** Runs the projections of one of DJL's attention blocks, with one operator between them. */
final class FusedAttention {
  /** What DJL adds to the score of a key that is masked out. */
  private static final float MASKED = -100_000;

  final ScaledDotProductAttentionBlock stock;
  private final int heads;
  private final float dropout;

  FusedAttention(ScaledDotProductAttentionBlock stock, int heads, float dropout) {
    this.stock = stock;
    this.heads = heads;
    this.dropout = dropout;
  }

  /** The inputs are one sequence, or those for the keys, queries and values; and then any mask. */
  NDArray forward(ParameterStore store, NDList inputs, boolean training) {
    if (inputs.isEmpty() || inputs.size() > 4) {
      throw new IllegalArgumentException("attention takes 1 to 4 arrays, not " + inputs.size());
    }
    if (ArraySpy.isStandIn(inputs.head())) {
      return stock.forward(store, inputs, training).head(); // Native code needs real arrays.
    }
    NativeLoader.load();
    boolean isSelf = inputs.size() < 3;
    NDList arrays =
        new NDList(
            apply(stock.getQueryProjection(), store, inputs.get(isSelf ? 0 : 1), training),
            apply(stock.getKeyProjection(), store, inputs.head(), training),
            apply(stock.getValueProjection(), store, inputs.get(isSelf ? 0 : 2), training));
    if (inputs.size() % 2 == 0) {
      arrays.add(addend(inputs.get(inputs.size() - 1), arrays.head(), arrays.get(1)));
    }
    long mixed =
        Native.attend(
            Handles.of("attention", arrays.toArray(new NDArray[0])), heads, training ? dropout : 0);
    Reference.reachabilityFence(arrays);
    return apply(
        stock.getResultProjection(),
        store,
        Handles.wrap(arrays.head().getManager(), mixed),
        training);
  }

  static NDArray apply(Block block, ParameterStore store, NDArray input, boolean training) {
    return block.forward(store, new NDList(input), training).singletonOrThrow();
  }

  /** A mask of four axes is added as it is. Any other has 1 for each key that a query may see. */
  private static NDArray addend(NDArray mask, NDArray queries, NDArray keys) {
    if (mask.getShape().dimension() == 4) {
      return mask;
    }
    NDArray seen = mask.reshape(queries.size(0), 1, queries.size(1), keys.size(1));
    return seen.toType(DataType.FLOAT32, false).neg().add(1).mul(MASKED);
  }
}
