package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.ndarray.types.SparseFormat;
import ai.djl.training.GradientCollector;
import ai.djl.training.LocalParameterServer;
import ai.djl.training.ParameterServer;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.util.passthrough.PassthroughNDManager;
import dev.gradwire.testing.CustomSgd;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

class NativeParameterServerTest {
  private final NDManager manager = NDManager.newBaseManager();
  private final ParameterServer server = new NativeParameterServer(Optimizers.sgd(1));

  @AfterEach
  void close() {
    server.close();
    manager.close();
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2, 4})
  void equalsTheStockServerWithPlainSgd(int replicas) {
    float[][] stock = train(new LocalParameterServer(Optimizers.sgd(0.1f)), replicas, false);
    float[][] ours = train(new NativeParameterServer(Optimizers.sgd(0.1f)), replicas, false);
    for (int i = 0; i < replicas; i++) {
      assertClose(stock[i], ours[i], Side.ROUNDING);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2, 4})
  void everyReplicaEqualsOneStockReplicaGivenTheSum(int replicas) {
    for (Supplier<Optimizer> optimizer :
        List.<Supplier<Optimizer>>of(Optimizers::adam, Optimizers::momentum, CustomSgd::new)) {
      float[][] stock = train(new LocalParameterServer(optimizer.get()), replicas, true);
      float[][] ours = train(new NativeParameterServer(optimizer.get()), replicas, false);
      assertClose(stock[0], ours[0], Side.ROUNDING);
      for (float[] replica : ours) {
        assertArrayEquals(ours[0], replica);
      }
    }
  }

  @Test
  void stockReplicasDriftApart() {
    float[][] stock = train(new LocalParameterServer(Optimizers.momentum()), 2, false);
    assertNotEquals(stock[0][0], stock[1][0], 1e-3);
  }

  @Test
  void clipsBothSidesWhereStockClipsOne() {
    Supplier<Optimizer> clipped =
        () -> Optimizer.sgd().setLearningRateTracker(Tracker.fixed(1)).optClipGrad(1).build();
    NDArray stock = array(0, 0);
    NDArray ours = array(0, 0);
    new LocalParameterServer(clipped.get()).update("w", all(array(5, -5)), all(stock));
    new NativeParameterServer(clipped.get()).update("w", all(array(5, -5)), all(ours));
    assertArrayEquals(new float[] {-1, 5}, stock.toFloatArray());
    assertArrayEquals(new float[] {-1, 1}, ours.toFloatArray());
  }

  @Test
  void compressedTrainingEndsWithTheAverageOrWithAllThatWasHeldBack() {
    for (String spec : List.of("exact;average=on", "down=topk:0.01", "topk:0.01")) {
      NDArray weight = array(0, 0, 0);
      try (ParameterServer compressed =
          new NativeParameterServer(Optimizers.sgd(1), Compression.parse(spec))) {
        for (int step = 0; step < 3; step++) {
          compressed.update("w", all(array(1, 2, 3)), all(weight));
        }
      }
      float steps = spec.contains("average") ? 2 : 3;
      assertClose(new float[] {-steps, -2 * steps, -3 * steps}, weight.toFloatArray(), 1e-6);
    }
  }

  @Test
  void refusesGradientsThatAreNotFinite() {
    NDArray weight = array(1, 2);
    assertRefused(
        GradwireException.class,
        "holds a NaN",
        () -> server.update("w", all(array(1, Float.NaN)), all(weight)));
    assertArrayEquals(new float[] {1, 2}, weight.toFloatArray());
  }

  @Test
  void theBatchAfterANanIsWhole() {
    NDArray[] weights = {array(1, 2), array(3, 4)};
    for (int i = 0; i < 2; i++) {
      weights[i].setRequiresGradient(true);
      server.init("w" + i, all(weights[i]));
    }
    try (GradientCollector collector = Engine.getInstance().newGradientCollector()) {
      collector.backward(weights[0].add(weights[1]).mul(Float.NaN).sum());
    }
    assertRefused(
        GradwireException.class, "holds a NaN", () -> server.update("w0", all(weights[0])));
    assertArrayEquals(new float[2], weights[1].getGradient().toFloatArray());
  }

  @Test
  void countsOnceAnUpdateWhateverTheReplicas() {
    List<Integer> counts = new ArrayList<>();
    Tracker tracker =
        count -> {
          counts.add(count);
          return 1;
        };
    try (ParameterServer counted =
        new NativeParameterServer(
            Optimizer.sgd().setLearningRateTracker(tracker).optBeginNumUpdate(10).build())) {
      for (String id : List.of("a", "b", "a", "b", "late")) {
        counted.update(id, all(array(1), array(1)), all(array(0), array(0)));
      }
    }
    assertEquals(List.of(11, 11, 12, 12, 12), counts);
  }

  @Test
  void usesTheGivenGradientsAndClearsTheWeightsOwn() {
    NDArray weight = withGradient(array(10, 10), array(100, 100));
    NDArray given = array(1, 2);
    server.update("w", all(given, array(3, 4)), all(weight));
    assertArrayEquals(new float[] {6, 4}, weight.toFloatArray());
    assertArrayEquals(new float[] {0, 0}, weight.getGradient().toFloatArray());
    assertArrayEquals(new float[] {1, 2}, given.toFloatArray());
  }

  @Test
  void usesTheReplicasOwnGradients() {
    NDArray[] replicas = all(withGradient(array(10), array(1)), withGradient(array(10), array(2)));
    server.init("w", replicas);
    server.update("w", replicas);
    for (NDArray replica : replicas) {
      assertArrayEquals(new float[] {7}, replica.toFloatArray());
      assertArrayEquals(new float[] {0}, replica.getGradient().toFloatArray());
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"FLOAT16", "FLOAT64"})
  void trainsOtherFloatTypes(DataType type) {
    NDArray weight = array(10, 10).toType(type, true);
    server.update("w", all(array(1, 2).toType(type, true)), all(weight));
    assertArrayEquals(new float[] {9, 8}, weight.toType(DataType.FLOAT32, true).toFloatArray());
  }

  @Test
  void takesSparseGradients() {
    NDArray weight = array(10, 10);
    server.update("w", all(array(0, 2).toSparse(SparseFormat.COO)), all(weight));
    assertArrayEquals(new float[] {10, 8}, weight.toFloatArray());
  }

  @Test
  void badInputIsAnExceptionThatChangesNothing() {
    for (Supplier<Optimizer> optimizer :
        List.<Supplier<Optimizer>>of(Optimizers::adam, CustomSgd::new)) {
      NDArray weight = withGradient(array(1, 2), array(3, 4));
      ParameterServer refusing = new NativeParameterServer(optimizer.get());
      giveBadInput(refusing, weight);
      assertArrayEquals(new float[] {1, 2}, weight.toFloatArray());
      assertArrayEquals(new float[] {3, 4}, weight.getGradient().toFloatArray());

      NDArray untouched = withGradient(array(1, 2), array(3, 4));
      new NativeParameterServer(optimizer.get()).update("w", all(untouched));
      refusing.update("w", all(weight));
      assertArrayEquals(untouched.toFloatArray(), weight.toFloatArray());
    }
  }

  private void giveBadInput(ParameterServer to, NDArray weight) {
    NDArray[] weights = all(weight);
    NDArray[] good = all(array(1, 1));
    NDArray ints = manager.create(new int[] {1, 2});
    NDArray closed = array(1, 1);
    closed.close();
    NDArray foreign = PassthroughNDManager.INSTANCE.create(new float[] {1, 1});

    assertRefused(
        GradwireException.class,
        "\"w\": a gradient has the shape [3]",
        () -> to.update("w", all(array(1, 2, 3)), weights));
    assertRefused(
        GradwireException.class,
        "replicas differ",
        () -> to.update("w", good, all(weight, array(1))));
    assertRefused(
        GradwireException.class, "a weight is int32", () -> to.update("w", good, all(ints)));
    assertRefused(
        GradwireException.class, "a gradient is int32", () -> to.update("w", all(ints), weights));
    assertRefused(
        GradwireException.class,
        "strings",
        () -> to.update("w", all(manager.create(new String[] {"a", "b"})), weights));
    assertRefused(
        GradwireException.class, "PyTorch engine", () -> to.update("w", all(foreign), weights));
    assertRefused(
        IllegalStateException.class,
        "\"w\": its array has been closed",
        () -> to.update("w", all(closed), weights));
    assertRefused(
        IllegalStateException.class, "closed", () -> to.update("w", good, all(weight, closed)));
    assertRefused(IllegalStateException.class, "collects no gradient", () -> to.update("w", good));
    assertRefused(
        IllegalArgumentException.class, "grads is empty", () -> to.update("w", all(), weights));
    assertRefused(
        IllegalArgumentException.class, "params is empty", () -> to.update("w", good, all()));
    assertRefused(NullPointerException.class, "parameterId", () -> to.update(null, good, weights));
    assertRefused(NullPointerException.class, "grads", () -> to.update("w", null, weights));
    assertRefused(NullPointerException.class, "params", () -> to.update("w", null));
    assertRefused(
        NullPointerException.class, "null", () -> to.update("w", good, all(weight, null)));
    assertRefused(NullPointerException.class, "value", () -> to.init("w", null));
  }

  @Test
  void refusesSettingsOutOfRange() {
    assertRefused(NullPointerException.class, "optimizer", () -> new NativeParameterServer(null));
    assertRefused(
        GradwireException.class,
        "beta1",
        () -> new NativeParameterServer(Optimizer.adam().optBeta1(1).build()));
    ParameterServer nan = new NativeParameterServer(Optimizers.sgd(Float.NaN));
    assertRefused(
        GradwireException.class,
        "learning rate",
        () -> nan.update("w", all(array(1)), all(array(1))));
  }

  @Test
  void namesSurviveTheTripThroughNativeCode() {
    String name = "höhe\0😀%s";
    assertRefused(
        GradwireException.class, name, () -> server.update(name, all(array(1, 2)), all(array(1))));
  }

  @Test
  void refusesUseAfterClose() {
    server.close();
    server.close();
    assertRefused(
        IllegalStateException.class,
        "closed",
        () -> server.update("w", all(array(1)), all(array(1))));
    assertRefused(IllegalStateException.class, "closed", () -> server.init("w", all(array(1))));
  }

  /** Runs five updates, and returns each replica. If {@code summed}, one replica gets the sum. */
  private float[][] train(ParameterServer with, int replicas, boolean summed) {
    Engine.getInstance().setRandomSeed(1);
    Shape shape = new Shape(7, 11);
    NDArray start = manager.randomNormal(shape);
    NDArray[] weights =
        Stream.generate(start::duplicate).limit(summed ? 1 : replicas).toArray(NDArray[]::new);
    with.init("w", weights);
    for (int step = 0; step < 5; step++) {
      NDArray[] gradients =
          Stream.generate(() -> manager.randomNormal(shape))
              .limit(replicas)
              .toArray(NDArray[]::new);
      with.update(
          "w", summed ? all(Stream.of(gradients).reduce(NDArray::add).get()) : gradients, weights);
    }
    with.close();
    return Stream.of(weights).map(NDArray::toFloatArray).toArray(float[][]::new);
  }

  private NDArray withGradient(NDArray weight, NDArray gradient) {
    weight.setRequiresGradient(true);
    try (GradientCollector collector = Engine.getInstance().newGradientCollector()) {
      collector.backward(weight.mul(gradient).sum());
    }
    return weight;
  }

  private NDArray array(float... values) {
    return manager.create(values);
  }

  private static NDArray[] all(NDArray... arrays) {
    return arrays;
  }
}
