package dev.gradwire.internal.djl;

import ai.djl.training.Trainer;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.evaluator.IndexEvaluator;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.loss.AbstractCompositeLoss;
import dev.gradwire.internal.jni.Collectives;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;

/** The sums that DJL's evaluators keep, in fields that map an accumulator's name to a number. */
public final class EvaluatorSums {
  private static final String TRAIN = EvaluatorTrainingListener.TRAIN_EPOCH;
  private static final List<String> EPOCH =
      List.of(TRAIN, EvaluatorTrainingListener.VALIDATE_EPOCH);

  private final Map<String, Map<String, Number>> fields = new TreeMap<>();

  /** Of the evaluators that keep both a count and a total in that way. */
  private final List<Map<String, Number>> addable = new ArrayList<>();

  private boolean allAddable = true;

  public EvaluatorSums(Trainer trainer) {
    find("sum", trainer.getEvaluators());
  }

  /** Whether adding the workers' sums gives every evaluator's result over all their data. */
  public boolean areAllAddable() {
    return allAddable;
  }

  /** Saves the sums over the epoch so far, on which early stopping may depend. */
  public void save(Map<String, Double> state) {
    fields.forEach((key, sums) -> state.put(key, sums.get(TRAIN).doubleValue()));
  }

  public void restore(Map<String, Double> state) {
    fields.forEach(
        (key, sums) -> sums.compute(TRAIN, (name, old) -> ListenerState.like(old, state.get(key))));
  }

  /** Forgets this epoch's sums. */
  public void clear() {
    for (Map<String, Number> sums : fields.values()) {
      EPOCH.forEach(name -> set(sums, name, 0));
    }
  }

  /** Returns this epoch's sums over all the workers, for {@link #set}. */
  public double[] addUp(Collectives workers) {
    return workers.sum(
        "ending an epoch",
        addable.stream()
            .flatMapToDouble(
                sums ->
                    EPOCH.stream().mapToDouble(name -> sums.getOrDefault(name, 0).doubleValue()))
            .toArray());
  }

  public void set(double[] totals) {
    for (int i = 0; i < totals.length; i++) {
      set(addable.get(i / EPOCH.size()), EPOCH.get(i % EPOCH.size()), totals[i]);
    }
  }

  private static void set(Map<String, Number> sums, String accumulator, double value) {
    sums.computeIfPresent(accumulator, (name, old) -> ListenerState.like(old, value));
  }

  @SuppressWarnings("unchecked")
  private void find(String prefix, List<? extends Evaluator> evaluators) {
    for (int i = 0; i < evaluators.size(); i++) {
      Evaluator evaluator = evaluators.get(i);
      Map<String, Map<String, Number>> own = new TreeMap<>();
      for (Class<?> type = evaluator.getClass();
          type != Object.class;
          type = type.getSuperclass()) {
        for (Field field : type.getDeclaredFields()) {
          Object map =
              field.getType() == Map.class
                  ? new PrivateField(type, field.getName()).get(evaluator, Map.class)
                  : null;
          if (map instanceof ConcurrentHashMap && ((Map<?, ?>) map).get(TRAIN) instanceof Number) {
            own.put(prefix + '/' + i + '/' + field.getName(), (Map<String, Number>) map);
          }
        }
      }
      fields.putAll(own);
      if (evaluator instanceof AbstractCompositeLoss) {
        find(prefix + '/' + i, ((AbstractCompositeLoss) evaluator).getComponents());
      } else if (evaluator instanceof IndexEvaluator) {
        PrivateField inner = new PrivateField(IndexEvaluator.class, "evaluator");
        find(prefix + '/' + i, List.of(inner.get(evaluator, Evaluator.class)));
      } else if (own.size() >= 2) {
        addable.addAll(own.values());
      } else {
        allAddable = false;
      }
    }
  }
}
