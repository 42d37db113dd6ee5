package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ai.djl.engine.Engine;
import ai.djl.metric.Metrics;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.ndarray.types.SparseFormat;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Embedding;
import ai.djl.nn.core.Linear;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.util.PairList;
import dev.gradwire.testing.CustomSgd;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What the listener does differently from stock DJL, and what it refuses. */
class GradwireTest {
  private final Digits digits = Digits.mlp();

  @AfterEach
  void close() {
    digits.close();
  }

  @Test
  void thePlainListenerTakesOverTheStep() {
    Gradwire gradwire = Gradwire.listener();
    // Stock DJL cannot run RmsProp.
    Trainer trainer =
        digits.trainer(
            Side.STOCK.config(Optimizer.rmsprop().build()).addTrainingListeners(gradwire));
    trainer.setMetrics(new Metrics());
    digits.train(trainer, 3);
    assertEquals(3, gradwire.getStep());
    assertEquals(3, trainer.getMetrics().getMetric("step").size());
  }

  @Test
  void firstStepNeedsSomeGradient() {
    Trainer trainer = digits.trainer(Side.GRADWIRE.config(Optimizers.momentum()));
    float[] before = digits.weights();
    assertRefused(IllegalStateException.class, "no parameter has a gradient", trainer::step);
    assertArrayEquals(before, digits.weights());
    digits.model.getBlock().freezeParameters(true);
    assertRefused(IllegalStateException.class, "every parameter is frozen", trainer::step);
  }

  @Test
  void firstStepTakesGradientsThatSumToZero() {
    Trainer trainer = digits.trainer(Side.GRADWIRE.config(Optimizers.sgd(1)));
    NDArray bias = digits.parameter(1).getArray();
    try (GradientCollector collector = trainer.newGradientCollector()) {
      collector.backward(bias.get(0).sub(bias.get(1)));
    }
    trainer.step();
    assertArrayEquals(new float[] {-1, 1}, bias.get(":2").toFloatArray());
  }

  @Test
  void firstStepInsideScopeLeavesNothingForItToClose() {
    float[] expected;
    try (Digits plain = Digits.mlp()) {
      expected = plain.train(Side.GRADWIRE.config(Optimizers.adam()), 3);
    }
    Engine.getInstance().setRandomSeed(1);
    Trainer trainer = digits.trainer(Side.GRADWIRE.config(Optimizers.adam()));
    try (NDScope scope = new NDScope()) {
      scope.suppressNotUsedWarning();
      digits.train(trainer, 1);
    }
    assertArrayEquals(expected, digits.train(trainer, 2));
  }

  @Test
  void followsParametersThatAreLoadedDuringTraining(@TempDir Path folder) throws Exception {
    Trainer trainer = digits.trainer(Side.GRADWIRE.config(Optimizers.sgd(0.1f)));
    digits.model.save(folder, "start");
    float[] start = digits.weights();
    digits.train(trainer, 5);
    digits.model.load(folder, "start");
    assertArrayEquals(start, digits.weights());
    assertNotEquals(start[start.length - 1], digits.train(trainer, 1)[start.length - 1]);
  }

  @Test
  void trainsEmbeddingWithSparseGradients() {
    Function<SparseFormat, float[]> train =
        format -> {
          try (Digits tokens = new Digits(new Lookup(format))) {
            return tokens.train(Side.GRADWIRE.config(Optimizers.momentum()), 4);
          }
        };
    assertClose(train.apply(SparseFormat.DENSE), train.apply(SparseFormat.COO), Side.ROUNDING);
  }

  @Test
  void refusedStepNamesTheParameterAndChangesNothing() {
    float[] rate = {Float.NaN};
    String last = digits.parameter(3).getId();
    Trainer trainer =
        digits.trainer(
            Side.GRADWIRE.config(
                Optimizers.momentum((id, count) -> id.equals(last) ? rate[0] : 0.1f / count)));
    digits.backward(trainer);
    float[] before = digits.weights();
    assertRefused(GradwireException.class, "parameter \"04Linear_bias\"", trainer::step);
    assertArrayEquals(before, digits.weights());

    rate[0] = 0.1f;
    trainer.step();
    try (Digits plain = Digits.mlp()) {
      assertArrayEquals(
          plain.train(Side.GRADWIRE.config(Optimizers.momentum(Tracker.fixed(0.1f))), 1),
          digits.weights());
    }
  }

  @Test
  void closedArrayIsNamedAndChangesNothing() {
    Trainer trainer = digits.trainer(Side.GRADWIRE.config(Optimizers.momentum()));
    digits.backward(trainer);
    float[] before = digits.parameter(0).getArray().toFloatArray();
    digits.parameter(3).getArray().close();
    assertRefused(
        IllegalStateException.class, "\"04Linear_bias\": its array has been closed", trainer::step);
    assertArrayEquals(before, digits.parameter(0).getArray().toFloatArray());
  }

  @Test
  void closedGradwireRefusesStepsAndTrainers() {
    Gradwire gradwire = Gradwire.listener();
    TrainingConfig config = Side.STOCK.config(Optimizers.adam()).addTrainingListeners(gradwire);
    Trainer trainer = digits.trainer(config);
    digits.backward(trainer);
    gradwire.close();
    gradwire.close();
    assertRefused(IllegalStateException.class, "closed", trainer::step);
    assertRefused(IllegalStateException.class, "closed", () -> digits.trainer(config));
    trainer.close();
    trainer.close();
  }

  @Test
  void closingGoesOnAfterAFailureAndReportsEach() {
    Gradwire gradwire = Gradwire.builder().optCompression(Compression.parse("int8")).build();
    try (Digits other = Digits.mlp()) {
      List<Trainer> trainers = new ArrayList<>();
      for (Digits each : List.of(digits, other)) {
        trainers.add(each.trainer(Digits.config(gradwire)));
        each.train(trainers.get(trainers.size() - 1), 1);
        // The last exchange needs the weights.
        each.model.getBlock().clear();
      }
      assertEquals(
          1, assertThrows(IllegalStateException.class, gradwire::close).getSuppressed().length);
      for (Trainer each : trainers) {
        assertRefused(IllegalStateException.class, "or Gradwire has been closed", each::step);
      }
      gradwire.close();
    }
  }

  @Test
  void blockWithNoTrainerMayGrow() {
    SequentialBlock block = (SequentialBlock) digits.model.getBlock();
    ParameterStore store = new ParameterStore(digits.model.getNDManager(), false);
    try (BlockOptimizer optimizer =
        Gradwire.builder().build().newOptimizer(block, Optimizers.sgd(1))) {
      digits.backward(store);
      optimizer.step();
      block.add(Linear.builder().setUnits(10).build());
      digits.backward(store);
      optimizer.step();
    }
    assertNotEquals(0, digits.parameter(5).getArray().getFloat(0));
  }

  @Test
  void customOptimizerChangesNothingIfTheLastParameterIsRefused() {
    Trainer trainer = digits.trainer(Side.GRADWIRE.config(new CustomSgd()));
    digits.backward(trainer);
    float[] before = digits.parameter(0).getArray().toFloatArray();
    digits.parameter(3).getArray().intern(trainer.getManager().create(new int[10]));
    assertRefused(GradwireException.class, "int32", trainer::step);
    assertArrayEquals(before, digits.parameter(0).getArray().toFloatArray());
  }

  /** Classifies an image by the sum of its pixels' embeddings. */
  private static final class Lookup extends AbstractBlock {
    private final SparseFormat format;
    private final Parameter table =
        addParameter(
            Parameter.builder()
                .setName("table")
                .setType(Parameter.Type.WEIGHT)
                .optShape(new Shape(30, 10))
                .build());

    Lookup(SparseFormat format) {
      this.format = format;
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList inputs, boolean training, PairList<String, Object> options) {
      NDArray tokens = inputs.head().reshape(-1, 64).mul(16).toType(DataType.INT64, false);
      NDArray weight = store.getValue(table, tokens.getDevice(), training);
      return new NDList(Embedding.embedding(tokens, weight, format).head().mean(new int[] {1}));
    }

    @Override
    public Shape[] getOutputShapes(Shape[] inputs) {
      return new Shape[] {new Shape(inputs[0].get(0), 10)};
    }
  }
}
