package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Side.assertLikeStock;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.nn.Block;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.nio.file.Path;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A real trainer on several devices, which a test backend provides. */
class DevicesTest {
  @BeforeAll
  static void addDevices() {
    Engine.getInstance();
    System.load(Path.of("cc/testing/libfake_devices.so").toAbsolutePath().toString());
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2, 4})
  void plainSgdEqualsStock(int count) throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = Digits.mlp()) {
            return digits.train(side.config(Optimizers.sgd(0.05f)).optDevices(devices(count)), 5);
          }
        });
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void fourDevicesEqualOneOnTheWholeBatch(boolean modelIsOnOne) {
    // Each device takes the mean over a quarter of the batch, and the four are summed.
    float[] expected = freezeAndTrain(Side.STOCK.config(momentum(4)));
    Device[] devices = devices(4);
    if (modelIsOnOne) {
      devices[2] = Device.cpu();
    }
    assertClose(
        expected,
        freezeAndTrain(Side.GRADWIRE.config(momentum(1)).optDevices(devices)),
        Side.ROUNDING);
  }

  private static float[] freezeAndTrain(TrainingConfig config) {
    try (Digits digits = Digits.mlp()) {
      Block first = digits.model.getBlock().getChildren().valueAt(1);
      first.freezeParameters(true);
      try (Trainer trainer = digits.trainer(config)) {
        digits.train(trainer, 3);
        first.freezeParameters(false);
        digits.train(trainer, 3);
      }
      return digits.weights();
    }
  }

  private static Optimizer momentum(float rescale) {
    return Optimizer.sgd()
        .setLearningRateTracker(Tracker.fixed(0.01f))
        .optMomentum(0.9f)
        .setRescaleGrad(rescale)
        .build();
  }

  /** Returns devices in the order of their hashes, the only one in which the stock store works. */
  private static Device[] devices(int count) {
    Set<Device> devices = ConcurrentHashMap.newKeySet();
    IntStream.range(0, count).forEach(i -> devices.add(Device.of("mps", i)));
    return devices.toArray(new Device[0]);
  }
}
