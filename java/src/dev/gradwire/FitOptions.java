package dev.gradwire;

import java.util.Objects;

/**
 * How {@link Gradwire#fit} steps and validates. Immutable.
 *
 * <pre>{@code
 * FitOptions.defaults().withAccumulation(4).withEmaValidation().withHighestKept("Accuracy")
 * }</pre>
 */
public final class FitOptions {
  private static final FitOptions DEFAULTS = new FitOptions(1, false, null, false);

  final int accumulation;
  final boolean validatesEma;

  /** The name of an evaluator, or null if no best checkpoint is kept. */
  final String metric;

  final boolean lowerIsBetter;

  private FitOptions(int accumulation, boolean validatesEma, String metric, boolean lowerIsBetter) {
    this.accumulation = accumulation;
    this.validatesEma = validatesEma;
    this.metric = metric;
    this.lowerIsBetter = lowerIsBetter;
  }

  /**
   * Returns the options of {@code EasyTrain.fit}.
   *
   * @return a step for each batch, and nothing more
   */
  public static FitOptions defaults() {
    return DEFAULTS;
  }

  /**
   * Makes one step, and in a cluster one exchange, for so many batches. It takes the mean gradient
   * of their records. An epoch's last step has what is left.
   *
   * @param batches at least 1
   * @return new options
   */
  public FitOptions withAccumulation(int batches) {
    Gradwire.Builder.require(batches >= 1, "a step needs at least 1 batch", batches);
    return new FitOptions(batches, validatesEma, metric, lowerIsBetter);
  }

  /**
   * Validates with the averages of the weights, which {@link Recipe.Builder#optEma} keeps.
   *
   * @return new options
   */
  public FitOptions withEmaValidation() {
    return new FitOptions(accumulation, true, metric, lowerIsBetter);
  }

  /**
   * Keeps the checkpoint of the epoch that validates highest, as {@link Gradwire#keepIfBest} does.
   *
   * @param evaluator the name of one of the trainer's, such as {@code Accuracy}
   * @return new options
   */
  public FitOptions withHighestKept(String evaluator) {
    return new FitOptions(
        accumulation, validatesEma, Objects.requireNonNull(evaluator, "evaluator"), false);
  }

  /**
   * Keeps that of the epoch that validates lowest.
   *
   * @param evaluator the name of one of the trainer's, or {@code loss}
   * @return new options
   */
  public FitOptions withLowestKept(String evaluator) {
    return new FitOptions(
        accumulation, validatesEma, Objects.requireNonNull(evaluator, "evaluator"), true);
  }
}
