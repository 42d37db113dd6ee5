package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static dev.gradwire.testing.Side.assertLikeStock;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.metric.Metrics;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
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

  @Test
  void tablesOnFourDevicesEqualThoseOnTheHost() throws Exception {
    List<float[]> ends = new ArrayList<>();
    for (Device[] devices : List.of(new Device[] {Device.cpu()}, devices(4))) {
      EmbeddingTables tables = EmbeddingTables.builder().add(Table.of("t", 3)).build();
      try (Model model = Model.newInstance("tables")) {
        model.setBlock(new SequentialBlock().add(tables).add(Linear.builder().setUnits(2).build()));
        NDArray ids = model.getNDManager().arange(0, 32, 1, DataType.INT64).mod(5);
        DefaultTrainingConfig config =
            Side.GRADWIRE
                .config(momentum(4f / devices.length))
                .optDevices(devices)
                .optInitializer(Initializer.ONES, Parameter.Type.WEIGHT);
        try (Trainer trainer = model.newTrainer(config)) {
          trainer.initialize(new Shape(1));
          EasyTrain.fit(
              trainer,
              2,
              new ArrayDataset.Builder()
                  .setData(ids)
                  .optLabels(ids.mod(2))
                  .setSampling(8, false)
                  .build(),
              null);
        }
        ends.add(
            tables
                .forward(new ParameterStore(model.getNDManager(), false), new NDList(ids), false)
                .head()
                .toFloatArray());
      }
    }
    assertClose(ends.get(0), ends.get(1), Side.ROUNDING);
  }

  @Test
  void anExecutorChangesNoBit() throws Exception {
    List<float[]> ends = new ArrayList<>();
    for (int run = 0; run < 7; run++) {
      DefaultTrainingConfig config = Side.GRADWIRE.config(momentum(1)).optDevices(devices(2));
      try (Digits digits = Digits.mlp();
          Trainer trainer = digits.trainer(run == 0 ? config : config.optExecutorService())) {
        EasyTrain.fit(
            trainer, 2, digits.dataset(320).setSampling(Digits.BATCH, false).build(), null);
        ends.add(digits.weights());
      }
      assertArrayEquals(ends.get(0), ends.get(run));
    }
  }

  @Test
  void aWorkerTrainsOnItsOwnDeviceAndItsModelFollows() throws Exception {
    Device own = Device.of("mps", 2);
    List<float[]> expected = weightsAfterEachEpoch(Cluster.builder(), Device.cpu());
    List<float[]> actual = weightsAfterEachEpoch(Cluster.builder().optDevices(own), own);
    assertEquals(2, actual.size());
    for (int epoch = 0; epoch < 2; epoch++) {
      assertClose(expected.get(epoch), actual.get(epoch), Side.ROUNDING);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aStepThatIsNotFiniteIsReportedByTheNextAndLeavesNoTrace(boolean skip) {
    float[] expected;
    try (Digits digits = onDevice()) {
      expected = digits.train(Digits.config(Gradwire.listener()).optDevices(devices(1)), 10);
    }
    Gradwire gradwire = Gradwire.builder().optSkipNonFinite(skip).build();
    try (Digits digits = onDevice();
        Trainer trainer = digits.trainer(Digits.config(gradwire).optDevices(devices(1)))) {
      trainer.setMetrics(new Metrics());
      digits.train(trainer, 3);
      stepOnNan(digits, trainer);
      digits.backward(trainer);
      if (skip) {
        trainer.step();
      } else {
        assertRefused(GradwireException.class, "in an earlier step", trainer::step);
      }
      // Adam's bias and the schedule both tell whether the bad step was counted.
      assertArrayEquals(expected, digits.train(trainer, 6));
      assertEquals(9, trainer.getMetrics().getMetric("gradient_norm").size());
      assertEquals(10, gradwire.getStep());
      assertEquals(skip ? 1 : 0, gradwire.getSkippedSteps());
    }
  }

  @Test
  void theRefusalOfTheLastStepComesOnceAndItsCheckpointHasTheStepBefore(@TempDir Path folder) {
    Gradwire.Builder saving = Gradwire.builder().optCheckpoint(folder, 0).optOwnDataPosition(true);
    Gradwire first = saving.build();
    float[] before;
    try (Digits digits = onDevice();
        Trainer trainer = digits.trainer(Digits.config(first).optDevices(devices(1)))) {
      before = digits.train(trainer, 3);
      stepOnNan(digits, trainer);
      assertRefused(GradwireException.class, "in an earlier step", first::finish);
      assertEquals(3, first.getStep());
    }
    Gradwire second = saving.build();
    try (Digits digits = onDevice();
        Trainer trainer = digits.trainer(Digits.config(second).optDevices(devices(1)))) {
      assertEquals(3, second.getStep());
      assertArrayEquals(before, digits.train(trainer, 0));
    }
  }

  @Test
  void closingTheTrainerReportsTheRefusalOfTheLastStep() {
    try (Digits digits = onDevice()) {
      Trainer trainer = digits.trainer(Digits.config(Gradwire.listener()).optDevices(devices(1)));
      digits.train(trainer, 2);
      stepOnNan(digits, trainer);
      assertRefused(GradwireException.class, "in an earlier step", trainer::close);
    }
  }

  private static Digits onDevice() {
    Model model = Model.newInstance("digits", devices(1)[0]);
    model.setBlock(Networks.mlp(12, 10));
    return new Digits(model);
  }

  private static void stepOnNan(Digits digits, Trainer trainer) {
    try (GradientCollector collector = trainer.newGradientCollector()) {
      collector.backward(digits.parameter(0).getArray().mul(Float.NaN).sum());
    }
    trainer.step();
  }

  private static List<float[]> weightsAfterEachEpoch(Cluster.Builder cluster, Device device)
      throws Exception {
    Gradwire gradwire = Gradwire.builder().optCluster(cluster.build()).build();
    List<float[]> weights = new ArrayList<>();
    try (Digits digits = Digits.mlp()) {
      TrainingListener saving =
          new TrainingListenerAdapter() {
            @Override
            public void onEpoch(Trainer trainer) {
              weights.add(digits.weights());
            }
          };
      try (Trainer trainer =
          digits.trainer(Side.STOCK.config(momentum(1)).addTrainingListeners(gradwire, saving))) {
        assertArrayEquals(new Device[] {device}, trainer.getDevices());
        gradwire.fit(trainer, 2, digits.dataset(3 * Digits.BATCH).build(), null);
      }
    }
    return weights;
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
