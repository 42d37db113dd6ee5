package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.Codec.Precision;
import java.util.Arrays;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** The Java face of the codecs. The bytes themselves are held to samples under tests/. */
class CodecTest {
  private final NDManager manager = NDManager.newBaseManager();

  @AfterEach
  void close() {
    manager.close();
  }

  @Test
  void factoriesMakeWhatSpecsDo() {
    assertEquals(Codec.parse(" TopK : 1e-4, values=BF16"), Codec.topK(0.0001, Precision.BF16));
    assertEquals("randomk:0.5", Codec.randomK(0.5, Precision.FP32).toString());
    assertEquals("threshold:0.1,values=int4", Codec.threshold(0.1f, Precision.INT4).toString());
    assertEquals(Codec.qsgd(4), Codec.qsgd(4, 2, 512));
    assertEquals("qsgd:1,norm=max,bucket=9", Codec.qsgd(1, Double.POSITIVE_INFINITY, 9).toString());
    assertEquals("qsgd:1,norm=1.9999999", Codec.qsgd(1, 1.9999999, 512).toString());
    assertEquals("sign", Codec.lowPrecision(Precision.SIGN).toString());
    assertEquals(Codec.exact(), Codec.lowPrecision(Precision.FP32));
    assertEquals(Codec.exact().hashCode(), Codec.qsgd(0).hashCode());
  }

  @Test
  void badSettingsAreNamed() {
    assertRefused(GradwireException.class, "The choices are topk, ", () -> Codec.parse("zip"));
    assertRefused(GradwireException.class, "at most 1", () -> Codec.topK(2, Precision.FP32));
    assertRefused(GradwireException.class, "number", () -> Codec.topK(Double.NaN, Precision.FP32));
    assertRefused(GradwireException.class, "levels", () -> Codec.qsgd(-1));
    assertRefused(NullPointerException.class, "spec", () -> Codec.parse(null));
  }

  @Test
  void aFloatShareCountsAsItsDecimal() {
    NDArray values = manager.arange(1f, 11f);
    NDArray decoded = Codec.decode(manager, Codec.topK(0.1f, Precision.FP32).encode(values, 0));
    assertArrayEquals(new float[] {0, 0, 0, 0, 0, 0, 0, 0, 0, 10}, decoded.toFloatArray());
    assertSame(manager, decoded.getManager());
  }

  @Test
  void keepsTheShapeAndTypeOfAnyFloatingArray() {
    for (DataType type : new DataType[] {DataType.FLOAT16, DataType.FLOAT32, DataType.FLOAT64}) {
      NDArray strided = manager.arange(600f).reshape(20, 30).toType(type, true).transpose();
      assertEquals(strided, Codec.decode(manager, Codec.parse("fp16").encode(strided, 0)));
    }
    Shape empty = new Shape(2, 0);
    assertEquals(
        empty, Codec.decode(manager, Codec.qsgd(1).encode(manager.zeros(empty), 0)).getShape());
  }

  @Test
  void theSeedDecidesTheBytes() {
    NDArray values = manager.randomNormal(new Shape(1000));
    Codec codec = Codec.qsgd(4);
    assertArrayEquals(codec.encode(values, -1), codec.encode(values.duplicate(), -1));
    assertFalse(Arrays.equals(codec.encode(values, 0), codec.encode(values, 1L << 32)));
  }

  @Test
  void whatWasSentPlusTheResidualIsWhatCameIn() {
    Shape shape = new Shape(70_000);
    NDArray residual = manager.zeros(shape);
    NDArray owed = manager.zeros(shape);
    for (int step = 0; step < 3; step++) {
      NDArray values = manager.randomNormal(shape);
      byte[] message = Codec.topK(0.01, Precision.BF16).encode(values, step, residual);
      owed.addi(values).subi(Codec.decode(manager, message));
    }
    assertClose(owed.toFloatArray(), residual.toFloatArray(), 1e-6);
  }

  @Test
  void aRefusedArrayLeavesTheResidual() {
    Codec codec = Codec.parse("sign");
    NDArray residual = manager.create(new float[] {1, 2});
    NDArray bad = manager.create(new float[] {1, Float.NaN});
    assertRefused(GradwireException.class, "NaN", () -> codec.encode(bad, 0, residual));
    assertRefused(
        GradwireException.class,
        "the residual is",
        () -> codec.encode(manager.create(1f), 0, residual));
    assertRefused(
        GradwireException.class, "int32", () -> codec.encode(manager.arange(2), 0, residual));
    assertArrayEquals(new float[] {1, 2}, residual.toFloatArray());
    bad.close();
    assertRefused(IllegalStateException.class, "closed", () -> codec.encode(bad, 0));
  }

  @Test
  void refusesAResidualThatWouldLoseDigits() {
    NDArray halves = manager.ones(new Shape(4), DataType.FLOAT16);
    Codec codec = Codec.parse("sign");
    assertRefused(
        GradwireException.class,
        "must be float32",
        () -> codec.encode(halves, 0, halves.zerosLike()));
    assertEquals(
        halves, Codec.decode(manager, codec.encode(halves, 0, manager.zeros(new Shape(4)))));
  }

  @Test
  void aBadMessageIsAnException() {
    byte[] message = Codec.parse("int8").encode(manager.ones(new Shape(1000)), 0);
    ReadLimits small = ReadLimits.defaults().withMaxBytes(3999);
    assertRefused(
        GradwireException.class, "max_bytes", () -> Codec.decode(manager, message, small));
    byte[] cut = Arrays.copyOf(message, 500);
    assertRefused(
        GradwireException.class, "not a compressed tensor", () -> Codec.decode(manager, cut));
    message[500] ^= 1;
    assertRefused(GradwireException.class, "checksum", () -> Codec.decode(manager, message));
    assertRefused(GradwireException.class, "checksum", () -> Codec.decode(manager, new byte[0]));
  }
}
