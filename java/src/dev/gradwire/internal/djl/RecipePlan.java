package dev.gradwire.internal.djl;

import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import dev.gradwire.GradwireException;
import dev.gradwire.proto.OptimizerSpec;
import dev.gradwire.proto.RuleRequest;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** A recipe as the core takes it, with the trackers and blocks that stay in Java. */
public final class RecipePlan {
  private final RuleRequest.Recipe.Builder spec = RuleRequest.Recipe.newBuilder();
  private final ParameterTracker usualTracker;

  /** By group. Each is null for one that has none. */
  private final List<Block> blocks = new ArrayList<>();

  private final List<ParameterTracker> trackers = new ArrayList<>();

  public RecipePlan(Optimizer usual, OptimizerSpec settings, float layerDecay) {
    spec.setOptimizer(settings).setLayerDecay(layerDecay);
    usualTracker = OptimizerSettings.tracker(usual);
  }

  /** Call it only while the recipe is being built. {@code block} and {@code own} may be null. */
  public void add(RuleRequest.Group group, Block block, Optimizer own) {
    spec.addGroups(group);
    blocks.add(block);
    trackers.add(own == null ? null : OptimizerSettings.tracker(own));
  }

  public OptimizerSpec usual() {
    return spec.getOptimizer();
  }

  /** Returns the tracker of a group's optimizer or, for -1, of the usual one. */
  public ParameterTracker tracker(int group) {
    return group < 0 ? usualTracker : trackers.get(group);
  }

  /** Returns the message, in which a block has become the names of its parameters. */
  public synchronized RuleRequest.Recipe toSpec(String name, Map<Parameter, String> names) {
    RuleRequest.Recipe.Builder named = spec.clone().setName(name);
    String prefix = name.isEmpty() ? "" : name + '_';
    for (int i = 0; i < blocks.size(); i++) {
      if (blocks.get(i) == null) {
        continue;
      }
      RuleRequest.Group.Builder group = named.getGroupsBuilder(i);
      blocks.get(i).getParameters().values().stream()
          .map(names::get)
          .filter(Objects::nonNull)
          .filter(each -> each.startsWith(prefix))
          .forEach(each -> group.addNames(each.substring(prefix.length())));
      if (group.getNamesCount() == 0) {
        throw new GradwireException(
            "group "
                + (i + 1)
                + ": its block has no parameter of this model. Correct it, or remove it");
      }
    }
    return named.build();
  }
}
