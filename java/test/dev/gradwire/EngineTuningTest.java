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
import java.nio.FloatBuffer;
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
      assertTrue(TensorCache.getUsedBytes() > 12 * MIB);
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

  @Test
  void largeGradientsAreFreedBetweenSteps() {
    try (Digits digits = large();
        Trainer trainer = digits.trainer(Digits.config(Gradwire.listener()))) {
      digits.train(trainer, 2);
      long between = TensorCache.getUsedBytes();
      digits.backward(trainer);
      assertTrue(TensorCache.getUsedBytes() >= between + 4 * MIB);
    }
  }

  @Test
  void withNoCacheAGradientKeepsItsMemory() {
    try (Digits digits = large();
        Trainer trainer =
            digits.trainer(Digits.config(Gradwire.builder().optTensorCache(0).build()))) {
      digits.backward(trainer);
      FloatBuffer direct;
      try (NDArray gradient = digits.parameter(2).getArray().getGradient()) {
        direct = gradient.toByteBuffer(true).asFloatBuffer();
      }
      trainer.step();
      direct.put(0, 7);
      assertEquals(7, digits.parameter(2).getArray().getGradient().getFloat(0, 0));
    }
  }

  @Test
  void aProgramThatHandlesGradientsBetweenStepsCannotTell() {
    assertClose(meddle(Side.STOCK), meddle(Side.GRADWIRE), Side.ROUNDING);
  }

  @Test
  void mixedPrecisionStaysCloseAndResumesToTheBit(@TempDir Path folder) {
    float[] exact = trainWithSgd(fast(), 0, 4);
    System.setProperty("gradwire.emulateBfloat16", "true");
    try {
      Gradwire.Builder mixed = Gradwire.builder().optMixedPrecision(true);
      float[] whole = trainWithSgd(mixed, 0, 4);
      assertFalse(Arrays.equals(exact, whole));
      assertClose(exact, whole, 5e-3);
      trainWithSgd(mixed.optCheckpoint(folder, 0).optOwnDataPosition(true), 0, 2);
      assertArrayEquals(whole, trainWithSgd(mixed, 2, 4));
    } finally {
      System.clearProperty("gradwire.emulateBfloat16");
    }
  }

  private static float[] trainWithSgd(Gradwire.Builder options, int from, int to) {
    // Some processors round only a product whose every side is at least 64.
    try (Digits digits =
        new Digits(
            new SequentialBlock()
                .add(x -> new NDList(x.head().repeat(0, 4)))
                .add(Networks.mlp(128, 64, 10))
                .add(x -> new NDList(x.head().get("::4"))))) {
      for (int step = 0; step < from; step++) {
        digits.nextBatch().close();
      }
      return digits.train(
          Side.STOCK.config(Optimizers.sgd(0.05f)).addTrainingListeners(options.build()),
          to - from);
    }
  }

  /** Writes to one gradient before each backward pass, and holds another through it. */
  private static float[] meddle(Side side) {
    try (Digits digits = large();
        Trainer trainer = digits.trainer(side.config(Optimizers.sgd(0.05f)))) {
      digits.train(trainer, 1);
      for (int step = 0; step < 3; step++) {
        try (NDArray written = digits.parameter(0).getArray().getGradient()) {
          written.addi(0.1);
        }
        try (NDArray held = digits.parameter(2).getArray().getGradient()) {
          digits.backward(trainer);
          held.muli(3);
        }
        trainer.step();
      }
      return digits.weights();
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
