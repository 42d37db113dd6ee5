package dev.gradwire;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Side.assertLikeStock;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.ParallelBlock;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv2d;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.transformer.TransformerEncoderBlock;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.FixedPerVarTracker;
import ai.djl.training.tracker.LinearTracker;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.PolynomialDecayTracker;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Checks;
import dev.gradwire.testing.CustomSgd;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/** Programs that end with the same weights with and without Gradwire. */
class LikeStockTest {
  static Stream<Arguments> networksAndOptimizers() {
    Map<String, Supplier<Block>> networks =
        Map.of(
            "MLP",
            () -> Networks.mlp(40, 20, 10),
            "convolutional",
            LikeStockTest::convolutional,
            "transformer",
            LikeStockTest::transformer);
    Map<String, Supplier<Optimizer>> optimizers =
        Map.of(
            "Sgd",
            () -> Optimizers.sgd(0.05f),
            "momentum",
            Optimizers::momentum,
            "Adam",
            Optimizers::adam,
            "AdamW",
            () ->
                Optimizer.adamW()
                    .optEpsilon(1e-3f)
                    .optBeta1(0.8f)
                    .optBeta2(0.99f)
                    .setRescaleGrad(0.5f)
                    .optBeginNumUpdate(4)
                    .build());
    return networks.entrySet().stream()
        .flatMap(
            network ->
                optimizers.entrySet().stream()
                    .map(
                        optimizer ->
                            Arguments.of(
                                Named.of(network.getKey(), network.getValue()),
                                Named.of(optimizer.getKey(), optimizer.getValue()))));
  }

  @ParameterizedTest(name = "{0}, {1}")
  @MethodSource("networksAndOptimizers")
  void network(Supplier<Block> network, Supplier<Optimizer> optimizer) throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = new Digits(network.get())) {
            Trainer trainer = digits.trainer(side.config(optimizer.get()));
            float[] start = digits.weights();
            float[] end = digits.train(trainer, 20);
            assertTrue(
                IntStream.range(0, end.length)
                    .anyMatch(i -> Math.abs(end[i] - start[i]) > 100 * Side.ROUNDING));
            return end;
          }
        });
  }

  static Stream<Named<Function<Digits, ParameterTracker>>> trackers() {
    return Stream.of(
        Named.of("factor", digits -> Tracker.factor().setBaseValue(0.1f).setFactor(0.8f).build()),
        Named.of(
            "multiFactor",
            digits ->
                Tracker.multiFactor()
                    .setBaseValue(0.1f)
                    .setSteps(new int[] {2, 5})
                    .optFactor(0.3f)
                    .build()),
        Named.of(
            "cosine",
            digits ->
                Tracker.cosine().setBaseValue(0.1f).optFinalValue(0.001f).setMaxUpdates(8).build()),
        Named.of(
            "cyclical",
            digits ->
                Tracker.cyclical()
                    .optBaseValue(0.01f)
                    .optMaxValue(0.1f)
                    .optStepSizeUp(2)
                    .optStepSizeDown(3)
                    .build()),
        Named.of(
            "warmUp",
            digits ->
                Tracker.warmUp().optWarmUpSteps(4).setMainTracker(Tracker.fixed(0.1f)).build()),
        Named.of(
            "linear",
            digits ->
                LinearTracker.builder()
                    .setBaseValue(0.1f)
                    .optSlope(-0.01f)
                    .optMinValue(0.03f)
                    .build()),
        Named.of(
            "polynomial",
            digits ->
                PolynomialDecayTracker.builder()
                    .setBaseValue(0.1f)
                    .setEndLearningRate(0.01f)
                    .setDecaySteps(6)
                    .optPower(2)
                    .build()),
        Named.of(
            "fixedPerVar",
            digits ->
                FixedPerVarTracker.builder()
                    .setDefaultValue(0.1f)
                    .put(digits.parameter(0).getId(), 0.01f)
                    .build()),
        Named.of("lambda", digits -> (id, count) -> count % 2 == 0 ? 0.1f : 0.02f));
  }

  @ParameterizedTest(name = "{0}")
  @MethodSource("trackers")
  void tracker(Function<Digits, ParameterTracker> tracker) throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = Digits.mlp()) {
            return digits.train(side.config(Optimizers.momentum(tracker.apply(digits))), 10);
          }
        });
  }

  @Test
  void blocksThatAreFrozenAndUnfrozen() throws Exception {
    assertLikeStockOn(
        Digits::mlp,
        (digits, trainer) -> {
          Block first = digits.model.getBlock().getChildren().valueAt(1);
          for (boolean frozen : new boolean[] {true, false, true, false}) {
            first.freezeParameters(frozen);
            digits.train(trainer, 3);
          }
        });
  }

  @Test
  void sharedParameters() throws Exception {
    assertLikeStockOn(
        () -> {
          Block shared = Linear.builder().setUnits(10).build();
          return new Digits(Networks.mlp(10).add(shared).add(Activation.tanhBlock()).add(shared));
        },
        (digits, trainer) -> digits.train(trainer, 5));
  }

  @Test
  void gradientAccumulation() throws Exception {
    assertLikeStockOn(
        Digits::mlp,
        (digits, trainer) -> {
          for (int i = 0; i < 3; i++) {
            digits.backward(trainer);
            digits.backward(trainer);
            digits.train(trainer, 1);
          }
        });
  }

  @Test
  void parameterWithNoGradient() throws Exception {
    assertLikeStockOn(
        () -> {
          List<Block> branches = List.of(Networks.mlp(10), Networks.mlp(3));
          return new Digits(new ParallelBlock(outputs -> outputs.get(0), branches));
        },
        (digits, trainer) -> digits.train(trainer, 5));
  }

  @Test
  void weightsThatAreSetBetweenSteps() throws Exception {
    assertLikeStockOn(
        Digits::mlp,
        (digits, trainer) -> {
          digits.train(trainer, 2);
          digits.parameter(1).getArray().set(new float[12]);
          digits.parameter(2).getArray().set(new NDIndex("0"), 0.5f);
          System.gc();
          digits.train(trainer, 2);
        });
  }

  @Test
  void weightsThatAreInterned() throws Exception {
    assertLikeStockOn(
        Digits::mlp,
        (digits, trainer) -> {
          digits.train(trainer, 2);
          NDArray weight = digits.parameter(0).getArray();
          weight.intern(weight.mul(0.5f));
          weight.setRequiresGradient(true);
          digits.train(trainer, 2);
        });
  }

  @Test
  void gradientsThatAreChangedBeforeTheStep() throws Exception {
    assertLikeStockOn(
        Digits::mlp,
        (digits, trainer) -> {
          digits.backward(trainer);
          NDArray held = digits.parameter(0).getArray().getGradient();
          for (int i = 0; i < 3; i++) {
            held.muli(0.1f);
            trainer.step();
            digits.backward(trainer);
          }
          // The collector finds gradients by walking the managers.
          try (GradientCollector collector = trainer.newGradientCollector()) {
            collector.zeroGradients();
          }
          trainer.step();
        });
  }

  @Test
  void releasedGradientsBesideOneThatIsHeld() throws Exception {
    assertLikeStock(
        side -> {
          DefaultTrainingConfig config = Side.STOCK.config(Optimizers.momentum());
          if (side == Side.GRADWIRE) {
            config.addTrainingListeners(Gradwire.builder().optReleaseGradients(true).build());
          }
          try (Digits digits = Digits.mlp()) {
            Trainer trainer = digits.trainer(config);
            digits.backward(trainer);
            NDArray held = digits.parameter(0).getArray().getGradient();
            for (int i = 0; i < 3; i++) {
              held.muli(0.1f);
              trainer.step();
              digits.backward(trainer);
              digits.backward(trainer);
            }
            trainer.step();
            // Only a released gradient leaves this without effect.
            digits.parameter(1).getArray().getGradient().addi(side == Side.GRADWIRE ? 1 : 0);
            trainer.step();
            return digits.weights();
          }
        });
  }

  @Test
  void stepsInsideCollectorAndScope() throws Exception {
    assertLikeStockOn(
        Digits::mlp,
        (digits, trainer) -> {
          // Stock DJL would lose state that it made inside a scope.
          digits.train(trainer, 1);
          for (int i = 0; i < 3; i++) {
            try (NDScope scope = new NDScope();
                Batch batch = digits.nextBatch();
                GradientCollector collector = trainer.newGradientCollector()) {
              scope.suppressNotUsedWarning();
              collector.backward(
                  trainer.getLoss().evaluate(batch.getLabels(), trainer.forward(batch.getData())));
              trainer.step();
            }
          }
        });
  }

  @Test
  void blockThatGrowsDuringTraining() throws Exception {
    assertLikeStockOn(
        Digits::mlp,
        (digits, trainer) -> {
          SequentialBlock block = (SequentialBlock) digits.model.getBlock();
          digits.train(trainer, 2);
          block.add(Linear.builder().setUnits(10).build());
          digits.train(trainer, 2);
          block.replaceLastBlock(Linear.builder().setUnits(10).build());
          digits.train(trainer, 2);
        });
  }

  @Test
  void forwardThroughOwnStore() throws Exception {
    assertLikeStockOn(
        Digits::mlp,
        (digits, trainer) -> {
          for (int i = 0; i < 3; i++) {
            digits.backward(new ParameterStore(trainer.getManager(), false));
            trainer.step();
          }
        });
  }

  @Test
  void noCallOfInitialize() throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = Digits.mlp()) {
            return digits.train(digits.model.newTrainer(side.config(Optimizers.adam())), 5);
          }
        });
  }

  @Test
  void eventsThatAreFiredByHand() throws Exception {
    assertLikeStockOn(
        Digits::mlp,
        (digits, trainer) -> {
          digits.train(trainer, 2);
          trainer.notifyListeners(listener -> listener.onTrainingBegin(trainer));
          trainer.notifyListeners(listener -> listener.onTrainingBatch(trainer, null));
          trainer.notifyListeners(listener -> listener.onTrainingEnd(trainer));
          digits.train(trainer, 2);
        });
  }

  @Test
  void modelThatIsSavedAndLoaded(@TempDir Path folder) throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = Digits.mlp()) {
            digits.train(digits.trainer(side.config(Optimizers.adam())), 3);
            digits.model.save(folder, side.name());
          }
          try (Digits loaded = Digits.mlp()) {
            loaded.model.load(folder, side.name());
            System.gc();
            return loaded.train(side.config(Optimizers.adam()), 3);
          }
        });
  }

  @Test
  void customOptimizerWorksAndSaysItIsNotAccelerated() {
    String log =
        Checks.logOf(
            () ->
                assertLikeStock(
                    side -> {
                      try (Digits digits = Digits.mlp()) {
                        return digits.train(side.config(new CustomSgd()), 5);
                      }
                    }));
    assertContains(log, "CustomSgd is not one of DJL's own optimizers, so it is not accelerated");
  }

  @Test
  void blockWithNoTrainer() throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = Digits.mlp()) {
            if (side == Side.STOCK) {
              return digits.train(side.config(Optimizers.adam()), 4);
            }
            try (Gradwire gradwire = Gradwire.builder().build();
                BlockOptimizer optimizer =
                    gradwire.newOptimizer(digits.model.getBlock(), Optimizers.adam())) {
              for (int i = 0; i < 4; i++) {
                digits.backward(new ParameterStore(digits.model.getNDManager(), false));
                optimizer.step();
              }
              assertEquals(4, gradwire.getStep());
              return digits.weights();
            }
          }
        });
  }

  private static void assertLikeStockOn(Supplier<Digits> model, BiConsumer<Digits, Trainer> program)
      throws Exception {
    assertLikeStock(
        side -> {
          try (Digits digits = model.get();
              Trainer trainer = digits.trainer(side.config(Optimizers.momentum()))) {
            program.accept(digits, trainer);
            return digits.weights();
          }
        });
  }

  private static Block convolutional() {
    return new SequentialBlock()
        .add(Conv2d.builder().setKernelShape(new Shape(3, 3)).setFilters(6).build())
        .add(BatchNorm.builder().build())
        .add(Activation.tanhBlock())
        .add(Conv2d.builder().setKernelShape(new Shape(3, 3)).setFilters(4).build())
        .add(Networks.mlp(10));
  }

  /** Reads an image as eight tokens. */
  private static Block transformer() {
    return new SequentialBlock()
        .addSingleton(images -> images.reshape(-1, 8, 8))
        .add(new TransformerEncoderBlock(8, 2, 16, 0.1f, Activation::gelu))
        .add(Networks.mlp(10));
  }
}
