package dev.gradwire.internal.model;

import ai.djl.nn.Parameter;
import dev.gradwire.proto.RunState;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.Map;

/**
 * Which parameters a program has frozen or unfrozen while it trained. A resumed run passes over the
 * epochs whose listeners did so. What a program does before its first step is its own choice, and
 * is not recorded. Call every method with the step lock held.
 */
public final class Freezing {
  private final ParameterTable parameters;
  private final Map<Parameter, Boolean> seen = new IdentityHashMap<>();
  private final Map<String, Boolean> changed = new HashMap<>();

  public Freezing(ParameterTable parameters) {
    this.parameters = parameters;
  }

  /** Call it at each step. */
  public void observe() {
    parameters.forEach(
        (name, parameter) -> {
          boolean trains = parameter.requiresGradient();
          Boolean before = seen.put(parameter, trains);
          if (before != null && before != trains) {
            changed.put(name, trains);
          }
        });
  }

  public RunState addTo(RunState state) {
    if (!seen.isEmpty()) {
      observe();
    }
    return changed.isEmpty() ? state : state.toBuilder().putAllTrainable(changed).build();
  }

  public void restore(RunState state) {
    seen.clear();
    changed.clear();
    changed.putAll(state.getTrainableMap());
    parameters.forEach(
        (name, parameter) -> {
          Boolean trains = changed.get(name);
          if (trains != null && trains != parameter.requiresGradient()) {
            parameter.freeze(!trains);
          }
        });
    observe();
  }
}
