package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.util.PairList;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.CustomSgd;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Side;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Groups, Gradwire's own optimizers and the average of the weights, through real trainers. */
class RecipeTest {
  private static final Tracker FALLING = step -> 0.05f / step;

  private static Optimizer sgd(float rate, float decay) {
    return Optimizer.sgd()
        .setLearningRateTracker(Tracker.fixed(rate))
        .optWeightDecays(decay)
        .build();
  }

  @Test
  void eachGroupHasItsOwnOptimizerRateAndDecay() {
    Block head = Networks.mlp(10);
    try (Digits digits = new Digits(new SequentialBlock().add(Networks.mlp(12, 8)).add(head))) {
      Recipe recipe =
          Recipe.builder(sgd(1, 0.5f))
              .addGroup(Group.ofKinds(ParameterKind.BIAS).withWeightDecay(0.25f))
              .addGroup(Group.ofBlock(head).withOptimizer(sgd(0.125f, 1)))
              .addGroup(
                  Group.ofNames("01sequentialblock_*")
                      .withKinds(ParameterKind.MATRIX)
                      .withRateScale(0.5f))
              .optLayerDecay(0.5f)
              .build();
      Gradwire gradwire = Gradwire.listener();
      Trainer trainer = digits.trainer(Side.STOCK.config(recipe).addTrainingListeners(gradwire));
      digits.train(trainer, 1);
      digits.backward(trainer);
      float[] rates = {0.125f, 0.25f, 0.25f, 0.5f, 0.125f, 0.125f};
      float[] decays = {0.5f, 0.25f, 0.5f, 0.25f, 1, 0.25f};
      List<float[]> expected = new ArrayList<>();
      for (int i = 0; i < rates.length; i++) {
        NDArray weight = digits.parameter(i).getArray();
        expected.add(
            weight
                .sub(weight.getGradient().add(weight.mul(decays[i])).mul(rates[i]))
                .toFloatArray());
      }
      trainer.step();
      for (int i = 0; i < rates.length; i++) {
        assertClose(expected.get(i), digits.parameter(i).getArray().toFloatArray(), 1e-6);
      }
      assertContains(
          gradwire.describeGroups().replaceAll(" +", " "), "\nbias Sgd x0.5 0.25 - 01Sequential");
    }
  }

  @Test
  void givesTheWeightsThatPyTorchAndTheMethodsPackagesRecorded() throws Exception {
    Map<String, Supplier<Optimizer>> all =
        Map.of(
            "sgd",
                () ->
                    Optimizer.sgd()
                        .setLearningRateTracker(FALLING)
                        .optMomentum(0.9f)
                        .optWeightDecays(0.1f)
                        .build(),
            "nesterov",
                () ->
                    Optimizer.nag()
                        .setLearningRateTracker(FALLING)
                        .setMomentum(0.9f)
                        .optWeightDecays(0.1f)
                        .build(),
            "adam",
                () ->
                    Optimizer.adam()
                        .optLearningRateTracker(FALLING)
                        .optEpsilon(0.01f)
                        .optWeightDecays(0.1f)
                        .build(),
            "adamw",
                () ->
                    Optimizer.adamW()
                        .optLearningRateTracker(FALLING)
                        .optEpsilon(0.01f)
                        .optWeightDecays(0.1f)
                        .build(),
            "lion",
                () -> Lion.builder().optLearningRateTracker(FALLING).optWeightDecays(0.1f).build(),
            "lamb",
                () -> Lamb.builder().optLearningRateTracker(FALLING).optWeightDecays(0.1f).build(),
            "muon",
                () -> Muon.builder().optLearningRateTracker(FALLING).optWeightDecays(0.1f).build());
    for (String name : all.keySet()) {
      try (NDManager manager = NDManager.newBaseManager()) {
        NDList recorded =
            Wire.readSafetensors(manager, Path.of("tests/samples/optimizers/recorded.safetensors"));
        Block block = Networks.mlp(12, 2);
        block.initialize(manager, DataType.FLOAT32, new Shape(1, 7));
        NDArray weight = block.getParameters().valueAt(0).getArray();
        recorded.get("start").copyTo(weight);
        Recipe recipe =
            Recipe.builder(all.get(name).get()).optLikePyTorch(true).optEma(0.9f).build();
        try (BlockOptimizer optimizer = Gradwire.builder().build().newOptimizer(block, recipe)) {
          for (int step = 0; step < 20; step++) {
            try (GradientCollector collector = Engine.getInstance().newGradientCollector()) {
              collector.backward(weight.mul(recorded.get("gradients").get(step)).sum());
            }
            optimizer.step();
          }
          double tolerance = name.equals("muon") ? 2e-3 : 1e-5;
          optimizer.withEma(
              () ->
                  assertClose(
                      recorded.get(name + "/ema").toFloatArray(),
                      weight.toFloatArray(),
                      tolerance));
          assertClose(recorded.get(name).toFloatArray(), weight.toFloatArray(), tolerance);
        }
      }
    }
  }

  @Test
  void lionAndLambAlsoWorkOnDjlsOwnServer() {
    for (Supplier<Optimizer> each :
        List.<Supplier<Optimizer>>of(Lion.builder()::build, Lamb.builder()::build)) {
      List<float[]> weights = new ArrayList<>();
      for (Side side : List.of(Side.STOCK, Side.GRADWIRE)) {
        try (Digits digits = Digits.mlp()) {
          weights.add(digits.train(side.config(each.get()), 5));
        }
      }
      assertArrayEquals(weights.get(0), weights.get(1));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "topk:0.1", "preset=mcm"})
  void resumesToTheBit(String compression, @TempDir Path folder) throws Exception {
    List<float[]> results = new ArrayList<>();
    for (int epochs : new int[] {3, 1, 3}) {
      Gradwire.Builder builder =
          Gradwire.builder()
              .optCheckpoint(folder.resolve(results.isEmpty() ? "whole" : "parts"), 2);
      Gradwire gradwire =
          (compression.isEmpty() ? builder : builder.optCompression(Compression.parse(compression)))
              .build();
      Recipe recipe =
          Recipe.builder(Muon.builder().optLearningRateTracker(FALLING).build())
              .addGroup(Group.ofKinds(ParameterKind.NORM).withOptimizer(Lamb.builder().build()))
              .addGroup(Group.ofKinds(ParameterKind.BIAS).withCodec(Codec.parse("exact")))
              .optMomentBits(8)
              .optEma(0.5f)
              .build();
      try (Digits digits = Digits.normalized();
          Trainer trainer =
              digits.trainer(Side.STOCK.config(recipe).addTrainingListeners(gradwire))) {
        gradwire.fit(
            trainer,
            epochs,
            digits.dataset(72).build(),
            digits.dataset(32).build(),
            FitOptions.defaults().withAccumulation(2).withEmaValidation());
        gradwire.withEma(() -> results.add(digits.weights()));
        results.add(digits.weights());
        assertEquals(3 * epochs, gradwire.getStep());
        assertContains(gradwire.describeGroups(), "TorchAdamW, 8b");
      }
    }
    assertArrayEquals(results.get(0), results.get(4));
    assertArrayEquals(results.get(1), results.get(5));
    assertFalse(Arrays.equals(results.get(0), results.get(1)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"exact", "topk:0.1"})
  void savesTheAveragedModelAndTrainsOn(String compression, @TempDir Path folder) throws Exception {
    Gradwire gradwire = Gradwire.builder().optCompression(Compression.parse(compression)).build();
    try (Digits digits = Digits.mlp();
        Digits loaded = Digits.mlp();
        Trainer trainer =
            digits.trainer(
                Side.STOCK
                    .config(Recipe.builder(sgd(0.1f, 0)).optEma(0.9f).build())
                    .addTrainingListeners(gradwire))) {
      float[] own = digits.train(trainer, 5);
      gradwire.withEma(
          () -> {
            digits.model.save(folder, "digits");
            assertFalse(Arrays.equals(own, digits.weights()));
            assertRefused(GradwireException.class, "has the average", trainer::step);
          });
      assertArrayEquals(own, digits.weights());
      loaded.model.load(folder, "digits");
      gradwire.withEma(() -> assertArrayEquals(loaded.weights(), digits.weights()));
      assertThrows(
          IOException.class,
          () ->
              gradwire.withEma(
                  () -> {
                    throw new IOException();
                  }));
      assertArrayEquals(own, digits.weights());
    }
  }

  @Test
  void parameterOfNoTypeKeepsItsGroupFromFrozenThroughResume(@TempDir Path folder) {
    List<float[]> weights = new ArrayList<>();
    for (int start = 0; start < 2; start++) {
      Gradwire gradwire =
          Gradwire.builder().optCheckpoint(folder, 0).optOwnDataPosition(true).build();
      Recipe recipe =
          Recipe.builder(Optimizer.adamW().build())
              .addGroup(Group.ofNames("*alpha").withWeightDecay(0))
              .build();
      Parameter alpha =
          Parameter.builder()
              .setName("alpha")
              .setType(Parameter.Type.OTHER)
              .optShape(new Shape())
              .optInitializer(Initializer.ONES)
              .optRequiresGrad(false)
              .build();
      try (Digits digits = new Digits(Networks.mlp(10).add(new Scaling(alpha)));
          Trainer trainer =
              digits.trainer(Side.STOCK.config(recipe).addTrainingListeners(gradwire))) {
        if (start == 0) {
          digits.train(trainer, 1);
          alpha.freeze(false);
          digits.train(trainer, 2);
        }
        weights.add(digits.weights());
      }
    }
    assertArrayEquals(weights.get(0), weights.get(1));
  }

  private static final class Scaling extends AbstractBlock {
    private final Parameter factor;

    Scaling(Parameter factor) {
      this.factor = addParameter(factor);
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
      return new NDList(
          inputs.head().mul(store.getValue(factor, inputs.head().getDevice(), training)));
    }

    @Override
    public Shape[] getOutputShapes(Shape[] inputShapes) {
      return inputShapes;
    }
  }

  @Test
  void refusesByNameBeforeTheFirstStep() {
    Recipe.Builder typo = Recipe.builder(sgd(1, 0)).addGroup(Group.ofNames("linear"));
    Recipe.Builder stranger = Recipe.builder(sgd(1, 0)).addGroup(Group.ofBlock(Networks.mlp(3)));
    Map.of("\"linear\" matches no parameter", typo, "group 1: its block has no parameter", stranger)
        .forEach(
            (message, recipe) -> {
              try (Digits digits = Digits.mlp()) {
                assertRefused(
                    GradwireException.class,
                    message,
                    () -> digits.trainer(Side.GRADWIRE.config(recipe.build())));
              }
            });
    try (Digits digits = Digits.mlp()) {
      assertRefused(
          GradwireException.class,
          "a Recipe needs the whole model",
          () -> digits.train(Side.STOCK.config(typo.build()), 1));
      Gradwire gradwire = Gradwire.listener();
      digits.trainer(Digits.config(gradwire));
      assertRefused(GradwireException.class, "keeps no average", () -> gradwire.withEma(() -> {}));
    }
    assertRefused(
        GradwireException.class,
        "a Muon needs the whole model",
        () -> new NativeParameterServer(Muon.builder().build()));
    assertRefused(
        GradwireException.class,
        "this recipe has neither",
        Recipe.builder(sgd(1, 0)).optMomentBits(8)::build);
    assertRefused(
        GradwireException.class,
        "and not Adagrad",
        Recipe.builder(Optimizer.adagrad().build()).optLikePyTorch(true)::build);
    assertRefused(GradwireException.class, "CustomSgd", Recipe.builder(new CustomSgd())::build);
  }

  @Test
  void secondTrainerGoesOnWithRecipeThatKeepsNoMoments() {
    List<float[]> weights = new ArrayList<>();
    for (int first : new int[] {0, 2}) {
      Recipe recipe = Recipe.builder(sgd(0.1f, 0)).optLikePyTorch(true).build();
      try (Digits digits = Digits.mlp()) {
        digits.train(Side.GRADWIRE.config(recipe), first);
        weights.add(digits.train(Side.GRADWIRE.config(recipe), 4 - first));
      }
    }
    assertArrayEquals(weights.get(0), weights.get(1));
  }
}
