package dev.gradwire;

import ai.djl.training.Trainer;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.listener.EpochTrainingListener;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.LoggingTrainingListener;
import ai.djl.training.listener.SaveModelTrainingListener;
import ai.djl.training.loss.AbstractCompositeLoss;
import java.lang.reflect.Field;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;

/** What DJL's own listeners remember from epoch to epoch, as named numbers. */
final class ListenerState {
  private static final Map<Class<?>, List<String>> FIELDS =
      Map.of(
          EpochTrainingListener.class, List.of("numEpochs"),
          LoggingTrainingListener.class, List.of("numEpochs"),
          SaveModelTrainingListener.class, List.of("epoch"),
          EarlyStoppingListener.class,
              List.of("prevMetricValue", "numberOfEpochsWithoutImprovements"));

  private static final String EVALUATION = "evaluation/";
  private static final String SUM = EvaluatorTrainingListener.TRAIN_EPOCH;

  private ListenerState() {}

  static <T> List<T> listeners(Trainer trainer, Class<T> type) {
    List<?> all = new PrivateField(Trainer.class, "listeners").get(trainer, List.class);
    return all.stream().filter(type::isInstance).map(type::cast).collect(Collectors.toList());
  }

  /** Saves the evaluators' sums over the epoch so far, on which early stopping may depend. */
  static void saveSums(Trainer trainer, Map<String, Double> state) {
    forEachSum(
        "sum", trainer.getEvaluators(), (key, sums) -> state.put(key, sums.get(SUM).doubleValue()));
  }

  static void save(Trainer trainer, Map<String, Double> state) {
    saveSums(trainer, state);
    forEachField(
        trainer,
        (key, field, listener) -> state.put(key, field.get(listener, Number.class).doubleValue()));
    trainer
        .getTrainingResult()
        .getEvaluations()
        .forEach((name, value) -> state.put(EVALUATION + name, value.doubleValue()));
  }

  static void restore(Trainer trainer, Map<String, Double> state) {
    forEachSum(
        "sum",
        trainer.getEvaluators(),
        (key, sums) -> sums.compute(SUM, (name, old) -> like(old, state.get(key))));
    forEachField(
        trainer,
        (key, field, listener) ->
            field.set(listener, like(field.get(listener, Number.class), state.get(key))));
    for (EvaluatorTrainingListener listener : listeners(trainer, EvaluatorTrainingListener.class)) {
      state.forEach(
          (key, value) -> {
            if (key.startsWith(EVALUATION)) {
              listener
                  .getLatestEvaluations()
                  .put(key.substring(EVALUATION.length()), value.floatValue());
            }
          });
    }
  }

  /** Returns {@code value} in the type of {@code old}, or {@code old} if there is no value. */
  private static Number like(Number old, Double value) {
    if (value == null) {
      return old;
    } else if (old instanceof Integer) {
      return value.intValue();
    } else if (old instanceof Long) {
      return value.longValue();
    } else if (old instanceof Float) {
      return value.floatValue();
    }
    return old instanceof Double ? value : old;
  }

  /** An evaluator keeps its sums in fields that map an accumulator's name to a number. */
  @SuppressWarnings("unchecked")
  private static void forEachSum(
      String prefix,
      List<? extends Evaluator> evaluators,
      BiConsumer<String, Map<String, Number>> visitor) {
    for (int i = 0; i < evaluators.size(); i++) {
      Evaluator evaluator = evaluators.get(i);
      if (evaluator instanceof AbstractCompositeLoss) {
        forEachSum(prefix + '/' + i, ((AbstractCompositeLoss) evaluator).getComponents(), visitor);
      }
      for (Class<?> type = evaluator.getClass();
          type != Object.class;
          type = type.getSuperclass()) {
        for (Field field : type.getDeclaredFields()) {
          Object map =
              field.getType() == Map.class
                  ? new PrivateField(type, field.getName()).get(evaluator, Map.class)
                  : null;
          if (map instanceof ConcurrentHashMap && ((Map<?, ?>) map).get(SUM) instanceof Number) {
            visitor.accept(prefix + '/' + i + '/' + field.getName(), (Map<String, Number>) map);
          }
        }
      }
    }
  }

  private static void forEachField(Trainer trainer, Visitor visitor) {
    FIELDS.forEach(
        (type, names) -> {
          List<?> listeners = listeners(trainer, type);
          for (int i = 0; i < listeners.size(); i++) {
            for (String name : names) {
              visitor.visit(
                  type.getSimpleName() + '/' + i + '/' + name,
                  new PrivateField(type, name),
                  listeners.get(i));
            }
          }
        });
  }

  private interface Visitor {
    void visit(String key, PrivateField field, Object listener);
  }
}
