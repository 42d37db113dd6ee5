package dev.gradwire;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Parameter;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.training.ParameterStore;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.translate.TranslateException;
import ai.djl.util.PairList;
import dev.gradwire.internal.model.Calibration;
import dev.gradwire.internal.model.Network;
import java.io.IOException;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;

/**
 * HeteroFL's batch norm, over axis 1. Training uses each batch's own statistics and records none,
 * so none leave a client. {@link #calibrate} gives a model those that it needs for evaluation.
 */
public final class StaticBatchNorm extends AbstractBlock {
  private static final float EPSILON = 1e-5f;

  private final Parameter gamma = add("gamma", Parameter.Type.GAMMA, true);
  private final Parameter beta = add("beta", Parameter.Type.BETA, true);
  private final Parameter mean = add("runningMean", Parameter.Type.RUNNING_MEAN, false);
  private final Parameter variance = add("runningVar", Parameter.Type.RUNNING_VAR, false);

  /** The records that calibration has seen, or -1 at any other time. */
  private long seen = -1;

  /** Constructs the block. */
  public StaticBatchNorm() {}

  /**
   * Sets the statistics of every batch norm in a model, whether this or DJL's {@link BatchNorm}, to
   * their mean over the batches of some data. The statistics that it had, and its momentum, play no
   * part. All else runs as in evaluation, so dropout is off.
   *
   * @param model a model that no other thread is using
   * @param data whose labels are not read
   * @throws IOException if the data cannot be read
   * @throws TranslateException if the data cannot be processed
   * @throws GradwireException if a block hides one of DJL's batch norms from Gradwire
   */
  public static void calibrate(Model model, Dataset data) throws IOException, TranslateException {
    List<StaticBatchNorm> norms =
        Network.blocksOf(model.getBlock())
            .filter(StaticBatchNorm.class::isInstance)
            .map(StaticBatchNorm.class::cast)
            .collect(Collectors.toList());
    if (norms.isEmpty() && !Calibration.isNeededBy(model.getBlock())) {
      return;
    }
    norms.forEach(each -> each.seen = 0);
    try (NDManager manager = model.getNDManager().newSubManager()) {
      Calibration calibration = new Calibration(model.getBlock(), manager);
      for (Batch batch : data.getData(manager)) {
        try (batch) {
          calibration.add(batch.getData());
        }
      }
    } finally {
      norms.forEach(each -> each.seen = -1);
    }
  }

  /** {@inheritDoc} */
  @Override
  public Shape[] getOutputShapes(Shape[] inputShapes) {
    return inputShapes;
  }

  /** {@inheritDoc} */
  @Override
  protected void prepare(Shape[] inputShapes) {
    getDirectParameters().values().forEach(each -> each.setShape(new Shape(inputShapes[0].get(1))));
  }

  /** {@inheritDoc} */
  @Override
  protected NDList forwardInternal(
      ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
    NDArray input = inputs.singletonOrThrow();
    Function<Parameter, NDArray> value = each -> store.getValue(each, input.getDevice(), training);
    boolean calibrating = seen >= 0;
    float kept = 1;
    if (calibrating) {
      kept = (float) seen / (seen + input.size(0));
      seen += input.size(0);
    }
    return BatchNorm.batchNorm(
        input,
        value.apply(mean),
        value.apply(variance),
        value.apply(gamma),
        value.apply(beta),
        1,
        kept,
        EPSILON,
        training || calibrating);
  }

  private Parameter add(String name, Parameter.Type type, boolean trains) {
    return addParameter(
        Parameter.builder().setName(name).setType(type).optRequiresGrad(trains).build());
  }
}
