package dev.gradwire.nn;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.ParameterStore;
import ai.djl.util.PairList;

/**
 * DJL's attention block with LibTorch's fused operator, or with Gradwire's under the fast
 * operators. It takes the same inputs and masks, and reads and writes the same parameters.
 */
public final class ScaledDotProductAttentionBlock extends AbstractBlock {
  private final FusedAttention attention;

  private ScaledDotProductAttentionBlock(FusedAttention attention) {
    this.attention = attention;
    children.addAll(attention.stock.getChildren());
  }

  /**
   * Returns a builder.
   *
   * @return a new builder
   */
  public static Builder builder() {
    return new Builder();
  }

  /**
   * Returns the layer that makes the keys.
   *
   * @return the layer
   */
  public Linear getKeyProjection() {
    return attention.stock.getKeyProjection();
  }

  /**
   * Returns the layer that makes the queries.
   *
   * @return the layer
   */
  public Linear getQueryProjection() {
    return attention.stock.getQueryProjection();
  }

  /**
   * Returns the layer that makes the values.
   *
   * @return the layer
   */
  public Linear getValueProjection() {
    return attention.stock.getValueProjection();
  }

  /**
   * Returns the layer that makes the output.
   *
   * @return the layer
   */
  public Linear getResultProjection() {
    return attention.stock.getResultProjection();
  }

  @Override
  public Shape[] getOutputShapes(Shape[] inputShapes) {
    return attention.stock.getOutputShapes(inputShapes);
  }

  @Override
  public void initializeChildBlocks(NDManager manager, DataType type, Shape... inputShapes) {
    attention.stock.initializeChildBlocks(manager, type, inputShapes);
  }

  @Override
  protected NDList forwardInternal(
      ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
    return new NDList(attention.forward(store, inputs, training));
  }

  /** Builds the block. Not safe for concurrent use. */
  public static final class Builder {
    private int embeddingSize;
    private int headCount;
    private float dropout = 0.1f;

    private Builder() {}

    /**
     * Sets the width of the inputs and the output.
     *
     * @param size a multiple of the number of heads
     * @return this builder
     */
    public Builder setEmbeddingSize(int size) {
      embeddingSize = size;
      return this;
    }

    /**
     * Sets the number of heads.
     *
     * @param count at least 1
     * @return this builder
     */
    public Builder setHeadCount(int count) {
      headCount = count;
      return this;
    }

    /**
     * Sets the share of the attention's weights that training drops.
     *
     * @param share 0.1 by default
     * @return this builder
     */
    public Builder optAttentionProbsDropoutProb(float share) {
      dropout = share;
      return this;
    }

    /**
     * Returns the block.
     *
     * @return a new block
     */
    public ScaledDotProductAttentionBlock build() {
      return new ScaledDotProductAttentionBlock(
          new FusedAttention(
              ai.djl.nn.transformer.ScaledDotProductAttentionBlock.builder()
                  .setEmbeddingSize(embeddingSize)
                  .setHeadCount(headCount)
                  .optAttentionProbsDropoutProb(dropout)
                  .build(),
              headCount,
              dropout));
    }
  }
}
