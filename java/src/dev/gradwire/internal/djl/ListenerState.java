package dev.gradwire.internal.djl;

import ai.djl.training.Trainer;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.listener.EpochTrainingListener;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.LoggingTrainingListener;
import ai.djl.training.listener.SaveModelTrainingListener;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** What DJL's own listeners remember from epoch to epoch, as named numbers. */
public final class ListenerState {
  private static final Map<Class<?>, List<String>> FIELDS =
      Map.of(
          EpochTrainingListener.class, List.of("numEpochs"),
          LoggingTrainingListener.class, List.of("numEpochs"),
          SaveModelTrainingListener.class, List.of("epoch"),
          EarlyStoppingListener.class,
              List.of("prevMetricValue", "numberOfEpochsWithoutImprovements"));

  private static final String EVALUATION = "evaluation/";

  private ListenerState() {}

  public static <T> List<T> listeners(Trainer trainer, Class<T> type) {
    List<?> all = new PrivateField(Trainer.class, "listeners").get(trainer, List.class);
    return all.stream().filter(type::isInstance).map(type::cast).collect(Collectors.toList());
  }

  public static void save(Trainer trainer, Map<String, Double> state) {
    forEachField(
        trainer,
        (key, field, listener) -> state.put(key, field.get(listener, Number.class).doubleValue()));
    trainer
        .getTrainingResult()
        .getEvaluations()
        .forEach((name, value) -> state.put(EVALUATION + name, value.doubleValue()));
  }

  public static void restore(Trainer trainer, Map<String, Double> state) {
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
  static Number like(Number old, Double value) {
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
