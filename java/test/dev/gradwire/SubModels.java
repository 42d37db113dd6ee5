package dev.gradwire;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;

/** Checks a model's sub-models in simulated rounds, without reading its spec. */
final class SubModels {
  static final double[] RATES = {1, 0.25, 0.0625};

  private static final int RECORDS = 12;
  private static final int STEPS = 8;

  private final ScalableModel model;
  private final Function<NDManager, NDArray> inputs;

  private SubModels(ScalableModel model, Function<NDManager, NDArray> inputs) {
    this.model = model;
    this.inputs = inputs;
  }

  /** For a classifier of at least three classes, whose records have this shape. */
  static SubModels of(Function<Widths, Block> factory, long... record) {
    return new SubModels(
        ScalableModel.of(factory, new Shape(1).add(record)),
        manager -> manager.randomNormal(new Shape(RECORDS).add(record)));
  }

  /** The same for rows of five tokens below 9. */
  static SubModels ofTokens(Function<Widths, Block> factory) {
    return new SubModels(
        ScalableModel.of(factory, new Shape(1, 5)).withInputType(DataType.INT64),
        manager -> manager.randomInteger(0, 9, new Shape(RECORDS, 5), DataType.INT64));
  }

  static Block sequence(Block... blocks) {
    return new SequentialBlock().addAll(blocks);
  }

  static Block linear(int units) {
    return Linear.builder().setUnits(units).build();
  }

  ScalableModel model() {
    return model;
  }

  /** Asserts that a client of this rate gets so many values, and that training lowers its loss. */
  void assertTrains(double rate, long size) throws Exception {
    try (FederatedServer server = serverAt(rate)) {
      train(server, size);
    }
  }

  /**
   * Asserts that too, and then that the next round's sub-model computes what the global model does
   * once every weight that the client lacks is 0. Layer norm and attention do not promise that.
   */
  void assertTrainsASlice(double rate, long size) throws Exception {
    try (FederatedServer server = serverAt(rate);
        NDManager manager = NDManager.newBaseManager()) {
      train(server, size);
      NDArray x = inputs.apply(manager);
      NDList expected = new NDList();
      try (Model before = server.newModel()) {
        RoundResult marked =
            server.simulateRound(
                task -> {
                  expected.addAll(outputs(task.getModel(), x));
                  arraysOf(task.getModel()).forEach(each -> each.stopGradient().addi(10));
                  task.report(1);
                });
        assertTrue(marked.isApplied(), marked::toString);
        assertEquals(size, keepWhatChanged(before, server));
        NDList actual = outputs(before, x);
        for (int i = 0; i < actual.size(); i++) {
          float largest = expected.get(i).abs().max().getFloat();
          assertEquals(0, expected.get(i).sub(actual.get(i)).abs().max().getFloat(), largest / 500);
        }
      }
    }
  }

  /** Returns the number of values in a block of fixed widths, as DJL alone builds it. */
  static long sizeOf(Block block, long... record) {
    try (Model built = Model.newInstance("plain")) {
      built.setBlock(block);
      block.initialize(built.getNDManager(), DataType.FLOAT32, new Shape(1).add(record));
      return sizeOf(built);
    }
  }

  private static long sizeOf(Model built) {
    return arraysOf(built).stream().mapToLong(NDArray::size).sum();
  }

  private FederatedServer serverAt(double rate) {
    Engine.getInstance().setRandomSeed(1);
    return FederatedServer.builder(
            model, FederatedOptions.builder(1).addRate(rate, 1).optSeed(1).build())
        .build();
  }

  private void train(FederatedServer server, long size) throws Exception {
    RoundResult result =
        server.simulateRound(
            task -> {
              assertEquals(size, sizeOf(task.getModel()));
              float[] losses = fit(task.getModel());
              assertTrue(losses[STEPS - 1] < losses[0], losses[0] + " to " + losses[STEPS - 1]);
              task.report(RECORDS);
            });
    assertTrue(result.isApplied(), result::toString);
  }

  private float[] fit(Model own) {
    NDManager manager = own.getNDManager();
    NDArray x = inputs.apply(manager);
    NDList labels = new NDList(manager.arange(RECORDS).mod(3));
    Loss loss = Loss.softmaxCrossEntropyLoss();
    Optimizer adam = Optimizer.adam().optLearningRateTracker(Tracker.fixed(0.002f)).build();
    float[] losses = new float[STEPS];
    try (Trainer trainer =
        own.newTrainer(
            new DefaultTrainingConfig(loss)
                .optOptimizer(adam)
                .addTrainingListeners(Gradwire.listener()))) {
      for (int step = 0; step < STEPS; step++) {
        try (GradientCollector collector = trainer.newGradientCollector()) {
          NDArray value = loss.evaluate(labels, trainer.forward(new NDList(x)));
          collector.backward(value);
          losses[step] = value.getFloat();
        }
        trainer.step();
      }
    }
    return losses;
  }

  /** Sets to 0 what is the same on the server, and returns the number of other values. */
  private static long keepWhatChanged(Model before, FederatedServer server) {
    long kept = 0;
    try (Model after = server.newModel()) {
      List<NDArray> now = arraysOf(after);
      List<NDArray> old = arraysOf(before);
      for (int i = 0; i < old.size(); i++) {
        NDArray changed = now.get(i).neq(old.get(i));
        kept += changed.countNonzero().getLong();
        old.get(i).stopGradient().muli(changed);
      }
    }
    return kept;
  }

  /** In evaluation, which reads the statistics, and in training, where no signal fades. */
  private static NDList outputs(Model built, NDArray x) {
    ParameterStore store = new ParameterStore(x.getManager(), true);
    return new NDList(
        built.getBlock().forward(store, new NDList(x), false).head(),
        built.getBlock().forward(store, new NDList(x), true).head());
  }

  private static List<NDArray> arraysOf(Model built) {
    return built.getBlock().getParameters().values().stream()
        .map(Parameter::getArray)
        .collect(Collectors.toList());
  }
}
