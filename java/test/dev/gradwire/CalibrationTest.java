package dev.gradwire;

import static dev.gradwire.SubModels.linear;
import static dev.gradwire.SubModels.sequence;
import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.LambdaBlock;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.Dropout;
import ai.djl.pytorch.engine.PtNDArray;
import ai.djl.training.ParameterStore;
import ai.djl.training.dataset.ArrayDataset;
import dev.gradwire.nn.TransformerEncoderBlock;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;

/** {@code StaticBatchNorm.calibrate} on DJL's own batch norm. */
class CalibrationTest {
  private static final Shape COLUMN = new Shape(1, 1);

  @Test
  void takesTheMeanOverBatchesWhateverTheMomentumAndTheOldStatistics() throws Exception {
    Block norm = BatchNorm.builder().optMomentum(0.75f).build();
    try (Model model = modelOf(sequence(Dropout.builder().build(), norm), COLUMN)) {
      NDManager manager = model.getNDManager();
      norm.getParameters().get("runningMean").getArray().addi(100);
      // Four records have the mean 3 and the variance 4, and two have 12 and 2.
      calibrate(model, manager.create(new float[] {2, 2, 2, 6, 11, 13}).reshape(-1, 1), 4);
      assertClose(new float[] {6, 10f / 3}, statisticsOf(norm), 1e-6);

      // A last batch of one value has no variance, and is left out.
      calibrate(model, manager.create(new float[] {1, 3, 50}).reshape(-1, 1), 2);
      assertClose(new float[] {2, 2}, statisticsOf(norm), 1e-6);

      // Training still has the block's own momentum.
      NDList batch = new NDList(manager.create(new float[] {4, 8}).reshape(-1, 1));
      norm.forward(new ParameterStore(manager, false), batch, true);
      assertClose(new float[] {3, 3.5f}, statisticsOf(norm), 1e-6);
    }
  }

  @Test
  void givesWhatStaticBatchNormGetsEvenInsideAUsersBlock() throws Exception {
    assertClose(
        calibratedOutputs(StaticBatchNorm::new, StaticBatchNorm::new),
        calibratedOutputs(() -> BatchNorm.builder().build(), StaticBatchNorm::new),
        1e-5);
    assertClose(
        calibratedOutputs(StaticBatchNorm::new, StaticBatchNorm::new),
        calibratedOutputs(() -> BatchNorm.builder().build(), () -> BatchNorm.builder().build()),
        1e-5);
  }

  @Test
  void reachesTheNormsOfAnEncoderWithItsDropoutOff() throws Exception {
    Shape shape = new Shape(60, 5, 8);
    try (Model model =
        modelOf(new TransformerEncoderBlock(8, 2, 8, 0.5f, Activation::relu), shape)) {
      NDArray x = model.getNDManager().randomNormal(shape).add(3);
      calibrate(model, x, 60);
      NDArray y = evaluate(model, x).reshape(-1, 8);
      assertClose(new float[8], y.mean(new int[] {0}).toFloatArray(), 0.02);
      assertClose(new float[8], y.square().mean(new int[] {0}).sub(1).toFloatArray(), 0.05);
    }
  }

  @Test
  void aNormThatCannotBeReachedIsAnErrorAndOneBesideItIsNot() throws Exception {
    Block casting = LambdaBlock.singleton(x -> ((PtNDArray) x).neg());
    Block norm = BatchNorm.builder().build();
    try (Model model = modelOf(sequence(casting, norm), COLUMN)) {
      NDManager manager = model.getNDManager();
      NDArray data = manager.create(new float[] {1, 3}).reshape(-1, 1);
      calibrate(model, data, 2);
      assertClose(new float[] {-2, 2}, statisticsOf(norm), 1e-6);

      model.setBlock(new OwnBlock((layers, x) -> layers.run(1, layers.run(0, x)), casting, norm));
      assertRefused(
          GradwireException.class, "cannot be calibrated", () -> calibrate(model, data, 2));
      model.setBlock(new OwnBlock((layers, x) -> layers.run(0, data.add(x)), norm));
      assertRefused(
          GradwireException.class, "cannot be calibrated", () -> calibrate(model, data, 2));
    }
  }

  private static float[] calibratedOutputs(Supplier<Block> first, Supplier<Block> second)
      throws Exception {
    Block inner =
        new OwnBlock(
            (layers, x) -> layers.run(2, layers.run(1, layers.run(0, x)).add(x)),
            first.get(),
            sequence(Activation.reluBlock(), Dropout.builder().build(), linear(4)),
            second.get());
    try (Model model = modelOf(sequence(linear(4), inner), new Shape(1, 3))) {
      NDArray x = model.getNDManager().randomUniform(2, 9, new Shape(23, 3));
      calibrate(model, x, 10);
      return evaluate(model, x).toFloatArray();
    }
  }

  private static Model modelOf(Block block, Shape input) {
    Engine.getInstance().setRandomSeed(1);
    Model model = Model.newInstance("calibrated");
    model.setBlock(block);
    block.initialize(model.getNDManager(), DataType.FLOAT32, input);
    return model;
  }

  private static void calibrate(Model model, NDArray data, int batch) throws Exception {
    StaticBatchNorm.calibrate(
        model, new ArrayDataset.Builder().setData(data).setSampling(batch, false).build());
  }

  private static NDArray evaluate(Model model, NDArray x) {
    ParameterStore store = new ParameterStore(model.getNDManager(), false);
    return model.getBlock().forward(store, new NDList(x), false).head();
  }

  private static float[] statisticsOf(Block norm) {
    return new float[] {
      norm.getParameters().get("runningMean").getArray().toFloatArray()[0],
      norm.getParameters().get("runningVar").getArray().toFloatArray()[0]
    };
  }
}
