package dev.gradwire.internal.model;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.training.ParameterStore;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.djl.ArrayCall;
import dev.gradwire.internal.djl.ArraySpy;
import dev.gradwire.internal.djl.BlockFields;
import java.util.IdentityHashMap;
import java.util.Map;

/**
 * Evaluates a model on batches, while DJL's batch norms take the mean of their statistics.
 *
 * <p>Such a norm records statistics only in training, when dropout is on too, and then forgets the
 * earlier batches at the pace of its momentum. So the model is evaluated, and each call of the
 * operator is caught and changed. Not safe for concurrent use.
 */
public final class Calibration {
  // The places of arguments in NDArrayEx.batchNorm.
  private static final int MEAN = 1;
  private static final int MOMENTUM = 6;
  private static final int TRAINING = 8;

  private final Block model;
  private final ParameterStore store;
  private final ArraySpy spy = new ArraySpy(this::observe);

  /** The records that each norm has seen, by its running mean. */
  private final Map<NDArray, Long> seen = new IdentityHashMap<>();

  public Calibration(Block model, NDManager manager) {
    this.model = model;
    store = new ParameterStore(manager, false);
    Network.blocksOf(model)
        .filter(BatchNorm.class::isInstance)
        .flatMap(each -> each.getDirectParameters().values().stream())
        .filter(each -> each.getType() == Parameter.Type.RUNNING_MEAN)
        .forEach(each -> seen.put(each.getArray(), 0L));
  }

  public static boolean isNeededBy(Block block) {
    return Network.blocksOf(block).anyMatch(BatchNorm.class::isInstance);
  }

  public void add(NDList batch) {
    forward(model, batch);
  }

  /** Spies on as little as it can, since a TorchScript module, for one, needs real arrays. */
  private NDList forward(Block block, NDList inputs) {
    if (!isNeededBy(block)) {
      return block.forward(store, inputs, false);
    } else if (BlockFields.isPlainSequence(block)) {
      NDList arrays = inputs;
      for (Block child : block.getChildren().values()) {
        arrays = forward(child, arrays);
      }
      return arrays;
    }
    try {
      return spy.forward(block, store, inputs);
    } catch (ClassCastException e) {
      throw hidden(e);
    }
  }

  private Object observe(ArrayCall call) {
    if (call.name().equals("toByteBuffer") && seen.containsKey(call.arrays().head())) {
      throw hidden(null); // The norm's input is a real array, so its operator cannot be caught.
    }
    if (!call.name().equals("batchNorm") || !seen.containsKey(call.argument(MEAN))) {
      return call.run();
    }
    NDArray input = (NDArray) call.argument(0);
    NDArray mean = (NDArray) call.argument(MEAN);
    if (input.size() == mean.size()) {
      return call.run(); // One value for each channel has no variance.
    }
    long before = seen.put(mean, seen.get(mean) + input.size(0));
    return call.withArgument(MOMENTUM, (float) before / seen.get(mean))
        .withArgument(TRAINING, true)
        .run();
  }

  private static GradwireException hidden(Exception cause) {
    return new GradwireException(
        "a BatchNorm cannot be calibrated, since the block around it uses the engine's own arrays."
            + " Put a StaticBatchNorm in its place, or move it out into a SequentialBlock",
        cause);
  }
}
