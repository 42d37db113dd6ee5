package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv2d;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.pooling.Pool;
import ai.djl.nn.transformer.TransformerEncoderBlock;
import ai.djl.training.Trainer;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The tensor cache and the fast operators. They reach the whole JVM, so this has one to itself. */
class EngineTuningTest {
  private static final long MIB = 1 << 20;

  @Test
  void theListenerKeepsMemoryUntilItsTrainerClosesAndChangesNoBit() {
    float[] expected;
    try (Digits digits = large()) {
      Trainer trainer = digits.trainer(Digits.config(Gradwire.builder().optTensorCache(0).build()));
      expected = digits.train(trainer, 6);
      assertEquals(0, TensorCache.getUsedBytes());
      trainer.close();
    }
    try (Digits digits = large();
        Trainer trainer = digits.trainer(Digits.config(Gradwire.listener()))) {
      digits.train(trainer, 3);
      long fresh = TensorCache.getFreshBytes();
      assertArrayEquals(expected, digits.train(trainer, 3));
      assertEquals(fresh, TensorCache.getFreshBytes());
      assertTrue(TensorCache.getUsedBytes() > 16 * MIB);
      assertTrue(TensorCache.getIdleBytes() > 0);
    }
    assertEquals(0, TensorCache.getIdleBytes());
  }

  @Test
  void theLimitHoldsAndReleaseGivesTheRestBack() {
    assertRefused(
        IllegalArgumentException.class, "at least 0", () -> Gradwire.builder().optTensorCache(-1));
    try (Digits digits = Digits.mlp();
        Trainer trainer =
            digits.trainer(Digits.config(Gradwire.builder().optTensorCache(8 * MIB).build()))) {
      trainer.getManager().ones(new Shape(10 * MIB)).close();
      assertEquals(8 * MIB, TensorCache.getIdleBytes());
      TensorCache.release();
      assertEquals(0, TensorCache.getIdleBytes());
    }
  }

  @Test
  void fastOperatorsTrainAsStockDoesUpToRounding() {
    float[] expected;
    try (Digits digits = everyOperator(0)) {
      expected = digits.train(Side.STOCK.config(Optimizers.sgd(0.05f)), 5);
    }
    try (Digits digits = everyOperator(0)) {
      assertClose(
          expected,
          digits.train(
              Side.STOCK.config(Optimizers.sgd(0.05f)).addTrainingListeners(fast().build()), 5),
          Side.ROUNDING);
    }
  }

  @Test
  void aProgramReadsTheResultOfAFastConvolutionInTheUsualOrder() {
    try (NDManager manager = NDManager.newBaseManager();
        Digits digits = Digits.mlp()) {
      NDArray images = manager.arange(2f * 3 * 4 * 5).reshape(2, 3, 4, 5);
      NDArray filters = manager.arange(6f * 3 * 2 * 2).reshape(6, 3, 2, 2);
      NDArray expected = Conv2d.conv2d(images, filters).head();
      Trainer trainer = digits.trainer(Digits.config(fast().build()));
      NDArray actual = Conv2d.conv2d(images, filters).head();
      trainer.close();
      assertArrayEquals(expected.toFloatArray(), actual.toFloatArray());
      assertArrayEquals(expected.toFloatArray(), actual.reshape(2, -1).toFloatArray());
      ByteBuffer direct = actual.toByteBuffer(true);
      assertEquals(expected.toByteBuffer(), direct);
      assertArrayEquals(expected.encode(), actual.encode());
    }
  }

  @Test
  void fastDropoutResumesToTheBitAndEndsWithItsTrainer(@TempDir Path folder) {
    float[] stock = trainWithDropout(Gradwire.builder());
    float[] whole = trainWithDropout(fast());
    assertFalse(Arrays.equals(stock, whole));
    assertArrayEquals(stock, trainWithDropout(Gradwire.builder()));

    Gradwire.Builder saving = fast().optCheckpoint(folder, 0).optOwnDataPosition(true);
    try (Digits digits = everyOperator(0.1f)) {
      digits.train(Digits.config(saving.build()), 2);
    }
    try (Digits digits = everyOperator(0.1f)) {
      digits.nextBatch().close();
      digits.nextBatch().close();
      assertArrayEquals(whole, digits.train(Digits.config(saving.build()), 3));
    }
  }

  private static float[] trainWithDropout(Gradwire.Builder options) {
    try (Digits digits = everyOperator(0.1f)) {
      return digits.train(Digits.config(options.build()), 5);
    }
  }

  private static Gradwire.Builder fast() {
    return Gradwire.builder().optFastOperators(true);
  }

  private static Digits large() {
    return new Digits(Networks.mlp(1024, 1024, 10));
  }

  private static Digits everyOperator(float dropout) {
    return new Digits(
        new SequentialBlock()
            .add(Conv2d.builder().setKernelShape(new Shape(3, 3)).setFilters(4).build())
            .add(BatchNorm.builder().build())
            .add(Activation::tanh)
            .add(Conv2d.builder().setKernelShape(new Shape(1, 1)).setFilters(6).build())
            .add(Pool.avgPool2dBlock(new Shape(3, 3), new Shape(1, 1)))
            .add(x -> new NDList(x.head().reshape(-1, 6, 16)))
            .add(new TransformerEncoderBlock(16, 2, 24, dropout, Activation::gelu))
            .add(Networks.mlp(10)));
  }
}
