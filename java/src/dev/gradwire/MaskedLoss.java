package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.training.loss.SoftmaxCrossEntropyLoss;
import java.util.Arrays;

/**
 * Softmax cross-entropy over the last axis, among only the labels that a client holds. Its training
 * then does not push down the others, which it cannot write anyway. A held label that is not one of
 * the classes is an {@link IllegalArgumentException} when the loss is evaluated.
 */
public final class MaskedLoss extends SoftmaxCrossEntropyLoss {
  /** Finite, since DJL multiplies the logarithms by zeros. */
  private static final float ABSENT = -1e9f;

  private final long[] held;

  /**
   * Constructs the loss.
   *
   * @param labels those that the client holds, in any order and with any repeats
   */
  public MaskedLoss(long... labels) {
    super("MaskedLoss");
    held = Arrays.stream(labels).distinct().toArray();
  }

  /** {@inheritDoc} */
  @Override
  public NDArray evaluate(NDList label, NDList prediction) {
    NDArray scores = prediction.singletonOrThrow();
    float[] mask = new float[(int) scores.getShape().tail()];
    Arrays.fill(mask, ABSENT);
    for (long each : held) {
      if (each < 0 || each >= mask.length) {
        throw new IllegalArgumentException(
            "the label " + each + " is not one of " + mask.length + " classes");
      }
      mask[(int) each] = 0;
    }
    return super.evaluate(label, new NDList(scores.add(scores.getManager().create(mask))));
  }
}
