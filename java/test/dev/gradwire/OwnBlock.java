package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Block;
import ai.djl.training.ParameterStore;
import ai.djl.util.PairList;
import java.util.function.BiFunction;

/** A user's block, which calls its layers from its own code. */
final class OwnBlock extends AbstractBlock {
  private final BiFunction<Layers, NDArray, NDArray> code;

  OwnBlock(BiFunction<Layers, NDArray, NDArray> code, Block... layers) {
    this.code = code;
    for (Block each : layers) {
      addChildBlock("layer", each);
    }
  }

  @Override
  protected NDList forwardInternal(
      ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
    return new NDList(
        code.apply(
            (i, x) -> children.valueAt(i).forward(store, new NDList(x), training).head(),
            inputs.head()));
  }

  @Override
  protected void initializeChildBlocks(NDManager manager, DataType type, Shape... inputShapes) {
    dryRun(manager, inputShapes[0]);
  }

  @Override
  public Shape[] getOutputShapes(Shape[] inputShapes) {
    try (NDManager manager = NDManager.newBaseManager()) {
      return new Shape[] {dryRun(manager, inputShapes[0])};
    }
  }

  /** Initializes each layer for the shape that reaches it, and returns the output's. */
  private Shape dryRun(NDManager manager, Shape input) {
    Layers shaping =
        (i, x) -> {
          Block layer = children.valueAt(i);
          if (!layer.isInitialized()) {
            layer.initialize(manager, DataType.FLOAT32, x.getShape());
          }
          return manager.zeros(layer.getOutputShapes(new Shape[] {x.getShape()})[0]);
        };
    return code.apply(shaping, manager.zeros(input)).getShape();
  }

  /** Runs a layer by its number. */
  interface Layers {
    NDArray run(int layer, NDArray input);
  }
}
