package dev.gradwire;

import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class TensorOpsTest {
  private final NDManager manager = NDManager.newBaseManager();

  @AfterEach
  void close() {
    manager.close();
  }

  @Test
  void splitsShardsAndMerges() {
    NDArray matrix = manager.arange(12).reshape(6, 2);
    NDList parts = TensorOps.split(matrix, 4, 0);
    assertEquals(List.of(2L, 2L, 1L, 1L), rows(parts));
    assertEquals(matrix, TensorOps.merge(parts, 0));
    assertEquals(matrix, TensorOps.merge(TensorOps.split(matrix, 2, -1), -1));
    assertEquals(List.of(4L, 2L), rows(TensorOps.shard(matrix, 4)));
    assertRefused(GradwireException.class, "at least 1 row", () -> TensorOps.shard(matrix, 0));
    assertRefused(
        GradwireException.class,
        "part 1 is float32",
        () -> TensorOps.merge(new NDList(matrix, manager.ones(new Shape(1, 2))), 0));
    assertRefused(GradwireException.class, "no parts", () -> TensorOps.merge(new NDList(), 0));
  }

  @Test
  void partsDoNotShareTheWholesMemory() {
    NDArray whole = named("w", 1, 2);
    NDList parts = TensorOps.split(whole, 2, 0);
    whole.muli(0).close();
    assertEquals(2, parts.get(1).getFloat());
  }

  @Test
  void takesNormsAndClips() {
    assertEquals(1e20f, TensorOps.norm(new NDList(named("w", 1e20f, 1, 1))));
    NDList gradients = new NDList(named("a", 3), null, named("b", 4));
    assertEquals(5, TensorOps.clipByGlobalNorm(gradients, 1));
    assertEquals(0.8, gradients.get(2).getFloat(), 1e-6);
    TensorOps.clipEachByNorm(gradients, 0.7);
    assertEquals(0.6, gradients.get(0).getFloat(), 1e-6);
    assertEquals(0.7, gradients.get(2).getFloat(), 2e-6);
    assertRefused(
        GradwireException.class, "above 0", () -> TensorOps.clipByGlobalNorm(gradients, 0));
    assertRefused(
        IllegalArgumentException.class,
        "\"a\"",
        () -> TensorOps.norm(new NDList(named("a", 1), named("a", 1))));
  }

  @Test
  void reducesPrecision() {
    NDArray half = TensorOps.reducePrecision(named("w", 1e6f), DataType.FLOAT16);
    assertEquals(DataType.FLOAT16, half.getDataType());
    assertEquals(65504, TensorOps.reducePrecision(half, DataType.FLOAT32).getFloat());
    assertEquals(
        1.0078125f, TensorOps.reducePrecision(named("w", 1.005f), DataType.BFLOAT16).getFloat());
    assertRefused(
        GradwireException.class,
        "int32",
        () -> TensorOps.reducePrecision(manager.create(1), DataType.FLOAT16));
    assertRefused(
        GradwireException.class, "int8", () -> TensorOps.reducePrecision(half, DataType.INT8));
  }

  @Test
  void averages() {
    GradientAverager averager = new GradientAverager();
    averager.add("one", new NDList(named("z", 1), named("a", 10)));
    averager.add("two", new NDList(named("a", 30), named("z", 5)), 3);
    assertRefused(
        GradwireException.class,
        "worker \"three\": tensor \"z\" holds a NaN",
        () -> averager.add("three", new NDList(named("a", 1), named("z", Float.NaN))));
    NDList mean = averager.getMean(manager);
    assertEquals(4, mean.get(0).getFloat());
    assertEquals(25, mean.get("a").getFloat());
    averager.close();
    averager.close();
    assertRefused(IllegalStateException.class, "closed", () -> averager.getMean(manager));
  }

  private NDArray named(String name, float... values) {
    NDArray array = manager.create(values);
    array.setName(name);
    return array;
  }

  private static List<Long> rows(NDList parts) {
    return parts.stream().map(part -> part.size(0)).collect(Collectors.toList());
  }
}
