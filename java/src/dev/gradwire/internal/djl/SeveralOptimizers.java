package dev.gradwire.internal.djl;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.training.ParameterStore;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.util.Pair;
import ai.djl.util.PairList;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.jni.Handles;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;

/** Optimizers that take turns, as the one optimizer of a run. It holds all their update counts. */
public final class SeveralOptimizers extends Optimizer {
  /** By name, in the order of their turns. */
  final Map<String, RecipePlan> plans;

  /** There must be at least one. */
  public SeveralOptimizers(Map<String, RecipePlan> plans) {
    super(new SharedSettings(plans.values().iterator().next().usual()));
    this.plans = new LinkedHashMap<>(plans);
  }

  /** Returns a block that only lists the parameters of these, each after its block's name. */
  public static Block join(Map<String, Block> blocks) {
    Map<Parameter, String> owners = new HashMap<>();
    blocks.forEach(
        (name, block) -> {
          for (Pair<String, Parameter> each : block.getParameters()) {
            String owner = owners.computeIfAbsent(each.getValue(), key -> name);
            if (!owner.equals(name)) {
              throw new GradwireException(
                  Handles.about(
                      name + '_' + each.getKey(),
                      "\"" + owner + "\" has it too, and two optimizers cannot share a weight"));
            }
          }
        });
    return new Joined(blocks);
  }

  @Override
  public void update(String parameterId, NDArray weight, NDArray grad) {
    throw OptimizerSettings.needsModel(this);
  }

  private static final class Joined extends AbstractBlock {
    Joined(Map<String, Block> blocks) {
      blocks.forEach(children::add);
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
      throw new UnsupportedOperationException();
    }

    @Override
    public Shape[] getOutputShapes(Shape[] inputShapes) {
      throw new UnsupportedOperationException();
    }
  }
}
