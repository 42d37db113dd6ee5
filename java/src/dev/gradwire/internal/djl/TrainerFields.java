package dev.gradwire.internal.djl;

import ai.djl.BaseModel;
import ai.djl.Device;
import ai.djl.ndarray.BaseNDManager;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.pytorch.engine.PtSymbolBlock;
import ai.djl.training.ParameterServer;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Sampler;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.evaluator.IndexEvaluator;
import ai.djl.training.optimizer.Optimizer;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;

/**
 * The private fields that putting Gradwire into a trainer needs. Constructing it finds them all and
 * changes none, so a DJL that lacks one leaves the trainer as it was.
 */
public final class TrainerFields {
  private final Trainer trainer;
  private final PrivateField store = storeField().require(ParameterStore.class);
  private final PrivateField gradientsChecked =
      new PrivateField(Trainer.class, "gradientsChecked").require(boolean.class);
  private final PrivateField executor =
      new PrivateField(Trainer.class, "executorService").require(ExecutorService.class);
  private final PrivateField devices =
      new PrivateField(Trainer.class, "devices").require(Device[].class);

  /**
   * Also checks the fields that even a listener with no options goes on to use.
   *
   * @throws UnreachableField naming the first that differs
   */
  public TrainerFields(Trainer trainer) {
    this.trainer = trainer;
    new PrivateField(Trainer.class, "listeners").require(List.class);
    new PrivateField(BaseModel.class, "properties").require(Map.class);
    new PrivateField(BaseModel.class, "block").require(Block.class);
    new PrivateField(BaseNDManager.class, "resources").require(ConcurrentHashMap.class);
    new PrivateField(PtSymbolBlock.class, "manager").require(NDManager.class);
    new PrivateField(RandomAccessDataset.class, "sampler").require(Sampler.class);
    new PrivateField(Batch.class, "progress").require(long.class);
    new PrivateField(IndexEvaluator.class, "evaluator").require(Evaluator.class);
  }

  public static ParameterStore storeOf(Trainer trainer) {
    return storeField().get(trainer, ParameterStore.class);
  }

  /** Returns the optimizer of a trainer that still has DJL's own store. */
  public Optimizer optimizer() {
    ParameterServer server =
        new PrivateField(ParameterStore.class, "parameterServer")
            .get(storeOf(trainer), ParameterServer.class);
    return new PrivateField(server.getClass(), "optimizer").get(server, Optimizer.class);
  }

  /** Makes every change to the trainer. Call it last, once nothing else can fail. */
  public void replace(ParameterStore newStore, List<Device> newDevices, boolean takeExecutor) {
    devices.set(trainer, newDevices.toArray(new Device[0]));
    if (takeExecutor) {
      executor.set(trainer, null);
    }
    // DJL's check refuses gradients that happen to sum to zero; Gradwire has its own.
    gradientsChecked.set(trainer, true);
    store.set(trainer, newStore);
  }

  private static PrivateField storeField() {
    return new PrivateField(Trainer.class, "parameterStore");
  }
}
