package dev.gradwire;

import static dev.gradwire.SubModels.linear;
import static dev.gradwire.SubModels.sequence;
import static dev.gradwire.SubModels.sizeOf;
import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.engine.EngineException;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.LambdaBlock;
import ai.djl.nn.recurrent.GRU;
import ai.djl.nn.recurrent.LSTM;
import ai.djl.nn.recurrent.RNN;
import ai.djl.nn.recurrent.RecurrentBlock;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.training.ParameterStore;
import java.util.List;
import java.util.function.IntFunction;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class RecurrentModelTest {
  @ParameterizedTest
  @CsvSource({
    "lstm, 1, false, true",
    "lstm, 2, true, true",
    "lstm, 2, true, false",
    "gru, 2, false, true",
    "gru, 2, true, true",
    "rnn, 3, true, true"
  })
  void narrowsWithOrWithoutWidths(String kind, int layers, boolean both, boolean biases)
      throws Exception {
    IntFunction<Block> network =
        width ->
            sequence(
                linear(width),
                recurrent(kind, width, layers, both, biases),
                Blocks.batchFlattenBlock(),
                linear(3));
    SubModels asking = SubModels.of(widths -> network.apply(widths.of(32)), 4, 6);
    SubModels fixed = SubModels.of(widths -> network.apply(32), 4, 6);
    assertEquals(List.of(), asking.model().getNotes());
    assertEquals(asking.model().getSpec(), fixed.model().getSpec());
    for (double rate : SubModels.RATES) {
      asking.assertTrainsASlice(rate, sizeOf(network.apply((int) (32 * rate)), 4, 6));
    }
    fixed.assertTrainsASlice(0.25, sizeOf(network.apply(8), 4, 6));
  }

  @Test
  void eachGateAndEachDirectionGetsTheSamePositions() {
    String spec =
        SubModels.ofTokens(
                widths ->
                    sequence(
                        new IdEmbedding.Builder().setDictionarySize(9).setEmbeddingSize(6).build(),
                        recurrent("gru", 8, 2, true, true),
                        LambdaBlock.singleton(x -> x.get(":, -1")),
                        linear(3)))
            .model()
            .getSpec();
    assertContains(spec, "r_0_i2h_WEIGHT [g1 + g1 + g1, g0]");
    assertContains(spec, "l_1_i2h_WEIGHT [g1 + g1 + g1, g1 + g1]");
    assertContains(spec, "r_1_h2h_WEIGHT [g1 + g1 + g1, g1]");
    assertContains(spec, "04Linear_weight [labels2, g1 + g1]");
  }

  @Test
  void aStateThatIsHandedOnTiesTwoLayers() throws Exception {
    IntFunction<Block> network =
        width ->
            sequence(
                GRU.builder().setStateSize(width).setNumLayers(1).optReturnState(true).build(),
                GRU.builder().setStateSize(width).setNumLayers(1).optReturnState(true).build(),
                new LambdaBlock(all -> new NDList(all.get(1).get(0))),
                linear(3));
    SubModels model = SubModels.of(widths -> network.apply(16), 4, 6);
    assertContains(model.model().getSpec(), "02GRU_l_0_i2h_WEIGHT [g0 + g0 + g0, g0]");
    model.assertTrainsASlice(0.25, sizeOf(network.apply(4), 4, 6));
  }

  @Test
  void twoDirectionsWithBiasesRunThoughInDjlAloneTheyDoNot() {
    ScalableModel model =
        ScalableModel.of(widths -> recurrent("lstm", 3, 1, true, true), new Shape(2, 4, 6));
    Engine.getInstance().setRandomSeed(1);
    try (Model built = model.network.build(model.spec(), 1)) {
      NDManager manager = built.getNDManager();
      NDArray x = manager.randomNormal(new Shape(2, 4, 6));
      Block stock = recurrent("lstm", 3, 1, true, true);
      stock.initialize(manager, DataType.FLOAT32, x.getShape());
      assertThrows(EngineException.class, () -> forward(stock, x));

      // The second half is what one direction makes of the reversed sequence.
      Block single = recurrent("lstm", 3, 1, false, true);
      single
          .getParameters()
          .forEach(
              each -> {
                NDArray array =
                    built
                        .getBlock()
                        .getParameters()
                        .get("r" + each.getKey().substring(1))
                        .getArray();
                array.stopGradient().addi(manager.randomNormal(array.getShape()));
                each.getValue().setArray(array);
              });
      assertClose(
          forward(single, x.flip(1)).flip(1).toFloatArray(),
          forward(built.getBlock(), x).get(":, :, 3:").toFloatArray(),
          1e-5);
    }
  }

  private static NDArray forward(Block block, NDArray x) {
    return block.forward(new ParameterStore(x.getManager(), false), new NDList(x), false).head();
  }

  private static Block recurrent(String kind, int width, int layers, boolean both, boolean biases) {
    switch (kind) {
      case "lstm":
        return sized(LSTM.builder(), width, layers, both, biases).build();
      case "gru":
        return sized(GRU.builder(), width, layers, both, biases).build();
      default:
        return sized(RNN.builder().setActivation(RNN.Activation.TANH), width, layers, both, biases)
            .build();
    }
  }

  private static <T extends RecurrentBlock.BaseBuilder<T>> T sized(
      T builder, int width, int layers, boolean both, boolean biases) {
    return builder
        .setStateSize(width)
        .setNumLayers(layers)
        .optBidirectional(both)
        .optHasBiases(biases);
  }
}
