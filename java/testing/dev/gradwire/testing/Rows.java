package dev.gradwire.testing;

import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.dataset.ArrayDataset;

/** Data in which a row's label is its number, so that a test can see which rows were read. */
public final class Rows {
  private Rows() {}

  /** Returns them shuffled. The one feature is 0. */
  public static ArrayDataset numbered(NDManager manager, int count, int batch) {
    return new ArrayDataset.Builder()
        .setData(manager.zeros(new Shape(count, 1)))
        .optLabels(manager.arange((float) count))
        .setSampling(batch, true)
        .build();
  }
}
