package dev.gradwire;

import ai.djl.BaseModel;
import ai.djl.ndarray.BaseNDManager;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.pytorch.engine.PtSymbolBlock;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Sampler;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.evaluator.IndexEvaluator;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;

/** Finds out whether this DJL will do, while a trainer can still keep DJL's own server. */
final class DjlCheck {
  private DjlCheck() {}

  /**
   * Checks the private fields that a listener with no options first uses after it has begun to
   * change the trainer. It reads the trainer's store and the optimizer's settings before that.
   *
   * @throws PrivateField.Unreachable naming the first that differs
   */
  static void requireFields() {
    new PrivateField(Trainer.class, "gradientsChecked").require(boolean.class);
    new PrivateField(Trainer.class, "executorService").require(ExecutorService.class);
    new PrivateField(BaseModel.class, "properties").require(Map.class);
    new PrivateField(BaseModel.class, "block").require(Block.class);
    new PrivateField(BaseNDManager.class, "resources").require(ConcurrentHashMap.class);
    new PrivateField(PtSymbolBlock.class, "manager").require(NDManager.class);
    new PrivateField(RandomAccessDataset.class, "sampler").require(Sampler.class);
    new PrivateField(Batch.class, "progress").require(long.class);
    new PrivateField(IndexEvaluator.class, "evaluator").require(Evaluator.class);
  }
}
