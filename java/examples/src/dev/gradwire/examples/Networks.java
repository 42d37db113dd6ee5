package dev.gradwire.examples;

import ai.djl.nn.Activation;
import ai.djl.nn.Blocks;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;

/** The networks that the examples train. */
public final class Networks {
  private Networks() {}

  /** Returns a perceptron with ReLU between layers of these widths. The last is its output. */
  public static SequentialBlock mlp(int... widths) {
    SequentialBlock block = new SequentialBlock().add(Blocks.batchFlattenBlock());
    for (int i = 0; i < widths.length; i++) {
      if (i > 0) {
        block.add(Activation.reluBlock());
      }
      block.add(Linear.builder().setUnits(widths[i]).build());
    }
    return block;
  }
}
