package dev.gradwire.nn;

import static dev.gradwire.nn.FusedAttention.apply;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.nn.Block;
import ai.djl.nn.norm.Dropout;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.training.ParameterStore;
import ai.djl.util.PairList;
import java.util.function.Function;

/**
 * DJL's encoder block with fused attention. It computes the same function, and reads and writes the
 * same parameters.
 */
public final class TransformerEncoderBlock extends ai.djl.nn.transformer.TransformerEncoderBlock {
  private final FusedAttention attention;
  private final Block dropout;

  /**
   * Makes the block.
   *
   * @param embeddingSize the width of the input and the output
   * @param headCount the number of heads
   * @param hiddenSize the width between the two linear layers
   * @param dropoutProbability the share that each dropout drops
   * @param activationFunction what comes between those layers
   */
  public TransformerEncoderBlock(
      int embeddingSize,
      int headCount,
      int hiddenSize,
      float dropoutProbability,
      Function<NDList, NDList> activationFunction) {
    super(embeddingSize, headCount, hiddenSize, dropoutProbability, activationFunction);
    attention =
        new FusedAttention(
            (ScaledDotProductAttentionBlock) children.valueAt(0), headCount, dropoutProbability);
    dropout = Dropout.builder().optRate(dropoutProbability).build();
  }

  @Override
  protected NDList forwardInternal(
      ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
    NDArray values = attention.forward(store, inputs, training);
    values = apply(dropout, store, values, training).add(inputs.head());
    values = apply(children.valueAt(1), store, values, training);
    values = apply(children.valueAt(2), store, values, training);
    // DJL adds the block's input here too.
    values = apply(dropout, store, values, training).add(inputs.head());
    return new NDList(apply(children.valueAt(3), store, values, training));
  }
}
