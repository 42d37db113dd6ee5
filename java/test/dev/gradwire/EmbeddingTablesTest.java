package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.testing.CustomSgd;
import dev.gradwire.testing.Side;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class EmbeddingTablesTest {
  private static final Shape[] INPUTS = {new Shape(1), new Shape(1, 2)};
  private static final long LARGE = Long.MAX_VALUE - 1;

  private final NDManager manager = NDManager.newBaseManager();
  @TempDir Path folder;

  @AfterEach
  void close() {
    manager.close();
  }

  @Test
  void readsIdsAndBagsAndHasTheShapesThatItSays() {
    Table item = Table.of("item", 2).withScale(0);
    EmbeddingTables tables =
        EmbeddingTables.builder()
            .add(item)
            .add(item, Bag.sum().withOffsets().withWeights())
            .add(item, Bag.mean())
            .build();
    NDList inputs =
        new NDList(
            manager.create(new long[] {LARGE, LARGE - 1}),
            manager.create(new long[] {-5, LARGE, -5}),
            manager.create(new int[] {0, 0, 2}),
            manager.create(new float[] {1, 10, 2}),
            manager.create(new long[][] {{-5, LARGE}}));
    tables.initialize(manager, DataType.FLOAT32, inputs.getShapes());
    tables.put(
        "item",
        manager.create(new long[] {-5, LARGE}),
        manager.create(new float[][] {{1, 2}, {3, 4}}));
    NDList rows = tables.forward(new ParameterStore(manager, false), inputs, false);
    assertArrayEquals(tables.getOutputShapes(inputs.getShapes()), rows.getShapes());
    assertArrayEquals(new float[] {3, 4, 0, 0}, rows.get(0).toFloatArray());
    assertArrayEquals(new float[] {0, 0, 31, 42, 2, 4}, rows.get(1).toFloatArray());
    assertArrayEquals(new float[] {2, 3}, rows.get(2).toFloatArray());
    assertEquals(2, tables.getStats("item").getRows());

    tables.export("item", folder.resolve("item.safetensors"));
    NDList exported = Wire.readSafetensors(manager, folder.resolve("item.safetensors"));
    assertEquals(LARGE - 5, exported.get("ids").sum().getLong());
    assertEquals(10, exported.get("weights").sum().getFloat());
  }

  @Test
  void namesWhatIsWrong() {
    assertRefused(
        GradwireException.class,
        "table \"t\": its width",
        () -> EmbeddingTables.builder().add(Table.of("t", 0)).build());
    assertRefused(
        IllegalArgumentException.class,
        "different settings",
        () -> EmbeddingTables.builder().add(Table.of("t", 1)).add(Table.of("t", 2)));
    EmbeddingTables tables = tables(1);
    tables.initialize(manager, DataType.FLOAT32, INPUTS);
    ParameterStore store = new ParameterStore(manager, false);
    NDList floats = new NDList(manager.ones(INPUTS[0]), manager.ones(INPUTS[1]));
    assertRefused(
        GradwireException.class,
        "table \"user\": its ids must be",
        () -> tables.forward(store, floats, false));
    assertRefused(
        IllegalArgumentException.class,
        "take 2 inputs, not 1",
        () -> tables.forward(store, floats.subNDList(1), false));
    assertRefused(IllegalArgumentException.class, "has [user, tag]", () -> tables.getStats("item"));
  }

  @Test
  void onlyStepsMakeRowsAndAFrozenTableStays() {
    EmbeddingTables tables = tables(1);
    try (Model model = modelOf(tables);
        Trainer trainer = trainerOf(model, Side.GRADWIRE.config(adagrad()))) {
      trainer.evaluate(batch(0));
      backward(trainer, 0);
      assertEquals(0, tables.getStats("user").getRows());
      trainer.step();
      assertEquals(4, tables.getStats("user").getRows());
      assertEquals(4, tables.getStats("tag").getCounted());
      tables.getParameters().get("user").freeze(true);
      backward(trainer, 100);
      trainer.step();
      assertEquals(4, tables.getStats("user").getRows());
      assertEquals(8, tables.getStats("tag").getCounted());
    }
  }

  @Test
  void saysSoIfSomethingElseWouldTrainIt() {
    try (Model model = modelOf(tables(1));
        Trainer trainer = trainerOf(model, Side.STOCK.config(Optimizer.adam().build()))) {
      backward(trainer, 0);
      trainer.step();
      assertRefused(GradwireException.class, "Add a Gradwire listener", () -> backward(trainer, 0));
    }
    try (Model model = modelOf(tables(1));
        Trainer trainer = trainerOf(model, Side.GRADWIRE.config(new CustomSgd()))) {
      backward(trainer, 0);
      assertRefused(GradwireException.class, "an optimizer of the program's own", trainer::step);
    }
  }

  @Test
  void theDropInServerTrainsItToo() {
    float[][] results = new float[2][];
    for (int i = 0; i < 2; i++) {
      Optimizer sgd = Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.1f)).build();
      try (Model model = modelOf(tables(1));
          Trainer trainer = trainerOf(model, Side.GRADWIRE.config(sgd));
          NativeParameterServer server = new NativeParameterServer(sgd)) {
        ParameterStore store = new ParameterStore(manager, false);
        store.setParameterServer(server, trainer.getDevices());
        try (GradientCollector collector = trainer.newGradientCollector()) {
          collector.backward(
              (i == 0 ? trainer.forward(batch(0)) : model.getBlock().forward(store, batch(0), true))
                  .head()
                  .sum());
        }
        (i == 0 ? (Runnable) trainer::step : (Runnable) store::updateAllParameters).run();
        results[i] = predict(model);
      }
    }
    assertClose(results[0], results[1], Side.ROUNDING);
  }

  @Test
  void resumesToTheBitAndIsServedFromACheckpointOrAModelsFile() throws Exception {
    float[] whole = fit(folder.resolve("whole"), 3);
    assertNotEquals(whole[0], fit(folder.resolve("stopped"), 1)[0]);
    assertArrayEquals(whole, fit(folder.resolve("stopped"), 3));
    try (Model served = modelOf(tables(1));
        Model loaded = modelOf(tables(1));
        Model other = modelOf(tables(2))) {
      Checkpoints.in(folder.resolve("stopped")).load(served, INPUTS);
      assertArrayEquals(whole, predict(served));
      served.save(folder, "tables");
      loaded.load(folder, "tables");
      assertArrayEquals(whole, predict(loaded));
      assertContains(
          assertThrows(MalformedModelException.class, () -> other.load(folder, "tables"))
              .getMessage(),
          "the seed 1");
      Path file = folder.resolve("tables-0000.params");
      Files.write(file, Arrays.copyOf(Files.readAllBytes(file), 400));
      assertThrows(IOException.class, () -> loaded.load(folder, "tables"));
      assertArrayEquals(whole, predict(loaded));
    }
  }

  @Test
  void opensTheSampleOfItsFormat() throws Exception {
    try (Model model = Model.newInstance("tables")) {
      EmbeddingTables tables = EmbeddingTables.builder().add(Table.of("item", 2)).build();
      model.setBlock(tables);
      model.load(Path.of("tests/samples"), "tables-version-1");
      NDList ids = new NDList(manager.create(new long[] {LARGE, -5}));
      assertArrayEquals(
          new float[] {3, 4, 1, 2},
          tables.forward(new ParameterStore(manager, false), ids, false).head().toFloatArray());
    }
  }

  private float[] fit(Path checkpoints, int epochs) throws Exception {
    Gradwire gradwire =
        Gradwire.builder().optCheckpoint(checkpoints, 2).optClipGlobalNorm(1).build();
    Optimizer recipe =
        Recipe.builder(Optimizer.adam().build())
            .addGroup(
                Group.ofKinds(ParameterKind.EMBEDDING)
                    .withOptimizer(RowwiseAdagrad.builder().build()))
            .optEma(0.9f)
            .build();
    NDArray users = manager.arange(0, 40, 1, DataType.INT64);
    ArrayDataset data =
        new ArrayDataset.Builder()
            .setData(users, users.mod(7).reshape(-1, 1).repeat(1, 2))
            .optLabels(users.toType(DataType.FLOAT32, false).cos().reshape(-1, 1))
            .setSampling(4, true)
            .build();
    try (Model model = modelOf(tables(1));
        Trainer trainer =
            trainerOf(
                model,
                new DefaultTrainingConfig(Loss.l2Loss())
                    .optOptimizer(recipe)
                    .addTrainingListeners(gradwire))) {
      gradwire.fit(
          trainer,
          epochs,
          data,
          data,
          FitOptions.defaults().withAccumulation(2).withEmaValidation());
      assertContains(gradwire.describeGroups(), "Adagrad, rowwise");
      return predict(model);
    }
  }

  private static EmbeddingTables tables(long seed) {
    return EmbeddingTables.builder()
        .add(Table.of("user", 3).withSeed(seed).withEviction(9))
        .add(Table.of("tag", 2).withAdmission(2), Bag.mean())
        .optConcatenate(true)
        .build();
  }

  private static Model modelOf(EmbeddingTables tables) {
    Model model = Model.newInstance("tables");
    model.setBlock(new SequentialBlock().add(tables).add(Linear.builder().setUnits(1).build()));
    model.getBlock().setInitializer(Initializer.ONES, parameter -> true);
    return model;
  }

  private static Trainer trainerOf(Model model, DefaultTrainingConfig config) {
    Trainer trainer = model.newTrainer(config);
    trainer.initialize(INPUTS);
    return trainer;
  }

  private static Optimizer adagrad() {
    return Optimizer.adagrad().build();
  }

  private NDList batch(int first) {
    NDArray ids = manager.arange(first, first + 4, 1, DataType.INT64);
    return new NDList(ids, ids.reshape(4, 1).repeat(1, 2));
  }

  private void backward(Trainer trainer, int first) {
    try (GradientCollector collector = trainer.newGradientCollector()) {
      collector.backward(trainer.forward(batch(first)).head().sum());
    }
  }

  private float[] predict(Model model) {
    return model
        .getBlock()
        .forward(new ParameterStore(manager, false), batch(0), false)
        .head()
        .toFloatArray();
  }
}
