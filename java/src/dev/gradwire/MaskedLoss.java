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
  private static final float HARD = 1e9f;

  private final float margin;
  private final long[] held;

  /**
   * Constructs the loss.
   *
   * @param labels those that the client holds, in any order and with any repeats
   */
  public MaskedLoss(long... labels) {
    this(labels, HARD);
  }

  private MaskedLoss(long[] labels, float margin) {
    super("MaskedLoss");
    this.margin = margin;
    held = Arrays.stream(labels).distinct().toArray();
  }

  /**
   * Returns a loss that keeps the absent labels, but lowers their scores first. Training still
   * pushes them down, though less. The client should report no labels, and so write every row.
   *
   * @param margin what is taken from those scores, such as 2
   * @param labels those that the client holds, in any order and with any repeats
   * @return the loss
   * @throws IllegalArgumentException if the margin is negative or not finite
   */
  public static MaskedLoss soft(float margin, long... labels) {
    if (!Float.isFinite(margin) || margin < 0) {
      throw new IllegalArgumentException(
          "a margin must be finite and at least 0, but is " + margin);
    }
    return new MaskedLoss(labels, margin);
  }

  /** {@inheritDoc} */
  @Override
  public NDArray evaluate(NDList label, NDList prediction) {
    NDArray scores = prediction.singletonOrThrow();
    float[] mask = new float[(int) scores.getShape().tail()];
    Arrays.fill(mask, -margin);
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
