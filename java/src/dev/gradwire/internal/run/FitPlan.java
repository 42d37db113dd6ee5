package dev.gradwire.internal.run;

import ai.djl.training.Trainer;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.listener.EvaluatorTrainingListener;
import dev.gradwire.internal.djl.ListenerState;
import java.util.List;
import java.util.stream.Collectors;

/** What {@code FitOptions} says, checked against a trainer before its first step. Immutable. */
public final class FitPlan {
  final int accumulation;
  final boolean validatesEma;

  /** Null if no best checkpoint is kept. */
  final Evaluator metric;

  final boolean lowerIsBetter;

  /** {@code metric} is an evaluator's name, or null. */
  public FitPlan(
      Trainer trainer,
      int accumulation,
      boolean validatesEma,
      String metric,
      boolean lowerIsBetter) {
    this.accumulation = accumulation;
    this.validatesEma = validatesEma;
    this.metric = metric == null ? null : find(trainer, metric);
    this.lowerIsBetter = lowerIsBetter;
  }

  void check(BlockRun run, boolean validates) {
    require(
        !validatesEma || run.keepsEma(),
        "to validate with the average needs Recipe.Builder.optEma");
    require(metric == null || run.options.saves(), "to keep the best needs optCheckpoint");
    require(metric == null || validates, "to keep the best needs a validation set");
  }

  private static Evaluator find(Trainer trainer, String name) {
    require(
        !ListenerState.listeners(trainer, EvaluatorTrainingListener.class).isEmpty(),
        "to keep the best needs an EvaluatorTrainingListener, as DJL's default listeners have");
    if (name.equals("loss")) {
      return trainer.getLoss();
    }
    List<String> names =
        trainer.getEvaluators().stream().map(Evaluator::getName).collect(Collectors.toList());
    require(
        names.contains(name), "no evaluator is named \"" + name + "\". This trainer has " + names);
    return trainer.getEvaluators().get(names.indexOf(name));
  }

  private static void require(boolean condition, String otherwise) {
    if (!condition) {
      throw new IllegalArgumentException(otherwise);
    }
  }
}
