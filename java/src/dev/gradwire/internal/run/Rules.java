package dev.gradwire.internal.run;

import ai.djl.nn.Parameter;
import ai.djl.training.tracker.ParameterTracker;
import dev.gradwire.ParameterKind;
import dev.gradwire.internal.djl.RecipePlan;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeWorker;
import dev.gradwire.internal.jni.Update;
import dev.gradwire.internal.model.ParameterTable;
import dev.gradwire.proto.RuleReply;
import dev.gradwire.proto.RuleRequest;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Has the core work out which optimizer each parameter has, and gives each its learning rate. Call
 * every method with the step lock held.
 */
final class Rules implements ParameterTracker {
  private static final Map<Parameter.Type, ParameterKind> KINDS =
      Map.of(
          Parameter.Type.BIAS, ParameterKind.BIAS,
          Parameter.Type.GAMMA, ParameterKind.NORM,
          Parameter.Type.BETA, ParameterKind.NORM);

  private final List<String> names;
  private final List<RecipePlan> plans;
  private final NativeWorker worker;

  /** By DJL's id. */
  private final Map<String, ParameterTracker> trackers = new HashMap<>();

  private final Map<String, String> owners = new HashMap<>();

  Rules(Map<String, RecipePlan> plans, NativeWorker worker) {
    names = List.copyOf(plans.keySet());
    this.plans = List.copyOf(plans.values());
    this.worker = worker;
  }

  @Override
  public float getNewValue(String parameterId, int count) {
    return trackers.get(parameterId).getNewValue(parameterId, count);
  }

  boolean knowsAll(List<Update> updates) {
    for (Update each : updates) {
      if (!trackers.containsKey(each.id)) {
        return false;
      }
    }
    return true;
  }

  /** Gives every parameter its rule, and returns a table of them for people. */
  String follow(ParameterTable table) {
    Map<Parameter, Update> parameters = table.inOrder();
    Map<Parameter, String> named = new HashMap<>();
    RuleRequest.Builder request = RuleRequest.newBuilder();
    parameters.forEach(
        (parameter, update) -> {
          named.put(parameter, update.name);
          request.addParameters(factsOf(parameter, update));
        });
    for (int i = 0; i < plans.size(); i++) {
      request.addRecipes(plans.get(i).toSpec(names.get(i), named));
    }
    RuleReply reply =
        Native.parse(
            RuleReply.parser(), Native.follow(worker.handle(), request.build().toByteArray()));
    Set<Parameter> byRows = new HashSet<>();
    int i = 0;
    for (Map.Entry<Parameter, Update> each : parameters.entrySet()) {
      String id = each.getValue().id;
      owners.put(id, names.get(reply.getRecipes(i)));
      trackers.put(id, plans.get(reply.getRecipes(i)).tracker(reply.getGroups(i)));
      if (reply.getSparseRows(i++)) {
        byRows.add(each.getKey());
      }
    }
    table.lookUpSparsely(byRows);
    return reply.getTable();
  }

  boolean keepsEma() {
    return plans.stream().anyMatch(each -> each.usual().hasEmaDecay());
  }

  /** Returns those that the optimizer of this name trains. The only one has an empty name. */
  List<Update> select(String optimizer, List<Update> updates) {
    if (!names.contains(optimizer)) {
      throw new IllegalArgumentException(
          (optimizer.isEmpty()
                  ? "a step must name its optimizer"
                  : "no optimizer is named \"" + optimizer + '"')
              + (names.size() > 1 ? ". This run has " + names : ""));
    }
    return names.size() == 1
        ? updates
        : updates.stream()
            .filter(each -> owners.get(each.id).equals(optimizer))
            .collect(Collectors.toList());
  }

  /** Returns the ids of all the parameters of the optimizer that has this one. */
  Stream<String> idsBeside(Update update) {
    return owners.keySet().stream().filter(id -> owners.get(id).equals(owners.get(update.id)));
  }

  boolean takesTurns() {
    return names.size() > 1;
  }

  boolean isLast(String optimizer) {
    return names.get(names.size() - 1).equals(optimizer);
  }

  private RuleRequest.Parameter.Builder factsOf(Parameter parameter, Update update) {
    RuleRequest.Parameter.Builder facts =
        RuleRequest.Parameter.newBuilder().setId(worker.idOf(update)).setName(update.name);
    for (long size : update.weights[0].getShape().getShape()) {
      facts.addShape(size);
    }
    // For a TorchScript module, whose names have dots, DJL has only guessed the types.
    if (KINDS.containsKey(parameter.getType()) && !parameter.getName().contains(".")) {
      facts.setKind(KINDS.get(parameter.getType()).ordinal());
    }
    return facts;
  }
}
