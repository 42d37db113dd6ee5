package dev.gradwire;

import static dev.gradwire.SubModels.linear;
import static dev.gradwire.SubModels.sequence;
import static dev.gradwire.SubModels.sizeOf;
import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.convolutional.Conv2d;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.nn.pooling.Pool;
import ai.djl.nn.recurrent.LSTM;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.pytorch.engine.PtNDArray;
import ai.djl.training.ParameterStore;
import ai.djl.util.PairList;
import java.util.List;
import java.util.function.IntFunction;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.Test;

/** Blocks of a user's own, with layers inside. */
class TracedBlockTest {
  @Test
  void aResidualBlockWithAGateAndAConcatenationNarrows() throws Exception {
    IntFunction<Block> network =
        width ->
            sequence(
                conv(width),
                new OwnBlock(
                    (layers, x) -> {
                      NDArray y = Activation.relu(layers.run(1, layers.run(0, x)));
                      y = layers.run(2, y).addi(x);
                      NDArray gate = Activation.sigmoid(layers.run(3, Pool.globalAvgPool2d(y)));
                      y = y.mul(gate.reshape(y.size(0), -1, 1, 1));
                      return layers.run(5, Blocks.batchFlatten(y.concat(layers.run(4, y), 1)));
                    },
                    conv(width),
                    BatchNorm.builder().build(),
                    conv(width),
                    sequence(linear(width), Activation.reluBlock(), linear(width)),
                    conv(width),
                    linear(3)));
    assertNarrows(network, 2, 4, 4);
    String spec = SubModels.of(widths -> network.apply(32), 2, 4, 4).model().getSpec();
    assertContains(spec, "OwnBlock_01layer_weight [g0, g1, 3, 3]");
    assertContains(spec, "OwnBlock_03layer_weight [g1, g0, 3, 3]");
    assertContains(spec, "OwnBlock_06layer_weight [labels4, g1*16 + g3*16]");
  }

  @Test
  void blocksInsideBlocksAndALayerThatIsCalledTwiceNarrow() throws Exception {
    assertNarrows(
        width ->
            new OwnBlock(
                (layers, x) -> layers.run(2, layers.run(1, layers.run(0, x).get(":, -1"))),
                LSTM.builder().setStateSize(width).setNumLayers(2).build(),
                new OwnBlock((layers, x) -> layers.run(0, layers.run(0, x).tanh()), linear(width)),
                linear(3)),
        4,
        6);
  }

  @Test
  void aLoopWhoseStateStartsFromZerosNarrows() throws Exception {
    IntFunction<Block> network =
        width ->
            new OwnBlock(
                (layers, x) -> {
                  NDArray state = x.getManager().zeros(new Shape(x.size(0), width));
                  for (int step = 0; step < x.size(1); step++) {
                    NDArray both = layers.run(0, x.get(":, {}", step)).concat(state, 1);
                    state = layers.run(1, both).add(layers.run(2, state)).tanh();
                  }
                  return layers.run(3, state);
                },
                linear(width),
                linear(width),
                linear(width),
                linear(3));
    SubModels model = SubModels.of(widths -> network.apply(widths.of(32)), 4, 6);
    assertEquals(List.of(), model.model().getNotes());
    for (double rate : SubModels.RATES) {
      model.assertTrainsASlice(rate, sizeOf(network.apply((int) (32 * rate)), 4, 6));
    }
  }

  @Test
  void aLayerThatAlsoTakesTheModelsInputKeepsItsWidth() {
    SubModels model =
        SubModels.of(
            widths ->
                new OwnBlock(
                    (layers, x) -> layers.run(2, layers.run(1, layers.run(0, layers.run(0, x)))),
                    linear(widths.of(6)),
                    linear(widths.of(40)),
                    linear(3)),
            6);
    assertContains(model.model().getSpec(), "01layer_weight [6, 6]");
    assertContains(model.model().getSpec(), "02layer_weight [g0, 6]");
    assertContains(model.model().getNotes().get(0), "Call 0 of Widths.of gives its full 6");
  }

  @Test
  void attentionAndTiedWeightsNarrow() throws Exception {
    SubModels model = SubModels.ofTokens(widths -> new LanguageModel(widths.of(32, 2)));
    assertEquals(List.of(), model.model().getNotes());
    assertContains(model.model().getSpec(), "embedding [labels");
    assertContains(model.model().getSpec(), "keyProjection_weight [2*g");
    for (double rate : SubModels.RATES) {
      model.assertTrains(rate, sizeOf(new LanguageModel((int) (32 * rate)), 5));
    }
  }

  @Test
  void whatCannotBeFollowedKeepsItsWidthAndTheRestNarrows() throws Exception {
    assertOnlyTheFirstStays(x -> x.cumSum(1), "cumSum in the block/01OwnBlock");
    assertOnlyTheFirstStays(
        x -> x.add(x.getManager().create(x.toFloatArray(), x.getShape()).flip(1)),
        "toFloatArray in the block/01OwnBlock");
  }

  @Test
  void aBlockThatCannotBeTracedKeepsItsWidths() throws Exception {
    SubModels model = around(x -> ((PtNDArray) x).neg());
    assertContains(model.model().getNotes().get(0), "01OwnBlock, which cannot be traced");
    model.assertTrainsASlice(
        0.25, sizeOf(sequence(linear(8), linear(8), linear(16), linear(3)), 6));
  }

  private static void assertOnlyTheFirstStays(UnaryOperator<NDArray> between, String cause)
      throws Exception {
    SubModels model = around(between);
    assertContains(
        model.model().getNotes().get(0),
        "01OwnBlock_01layer_weight keeps its full width, because of " + cause);
    model.assertTrainsASlice(
        0.25, sizeOf(sequence(linear(8), linear(2), linear(16), linear(3)), 6));
  }

  private static SubModels around(UnaryOperator<NDArray> between) {
    return SubModels.of(
        widths ->
            sequence(
                new OwnBlock(
                    (layers, x) -> layers.run(1, between.apply(layers.run(0, x))),
                    linear(widths.of(8)),
                    linear(widths.of(8))),
                linear(widths.of(64)),
                linear(3)),
        6);
  }

  /** Whether its factory asks for the width or fixes it at 32. */
  private static void assertNarrows(IntFunction<Block> network, long... record) throws Exception {
    SubModels asking = SubModels.of(widths -> network.apply(widths.of(32)), record);
    SubModels fixed = SubModels.of(widths -> network.apply(32), record);
    for (SubModels each : List.of(asking, fixed)) {
      assertEquals(List.of(), each.model().getNotes());
      for (double rate : SubModels.RATES) {
        each.assertTrainsASlice(rate, sizeOf(network.apply((int) (32 * rate)), record));
      }
    }
  }

  private static Block conv(int filters) {
    return Conv2d.builder()
        .setFilters(filters)
        .setKernelShape(new Shape(3, 3))
        .optPadding(new Shape(1, 1))
        .build();
  }

  /** Predicts the next token with the table that it looks tokens up in. */
  private static final class LanguageModel extends AbstractBlock {
    private final IdEmbedding table;
    private final Block norm;
    private final Block attention;

    LanguageModel(int width) {
      table =
          addChildBlock(
              "table",
              new IdEmbedding.Builder().setDictionarySize(9).setEmbeddingSize(width).build());
      norm = addChildBlock("norm", LayerNorm.builder().axis(2).build());
      attention =
          addChildBlock(
              "attention",
              ScaledDotProductAttentionBlock.builder()
                  .setEmbeddingSize(width)
                  .setHeadCount(2)
                  .optAttentionProbsDropoutProb(0)
                  .build());
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
      NDList words = table.forward(store, inputs, training);
      NDList mixed = attention.forward(store, norm.forward(store, words, training), training);
      NDArray last = words.head().add(mixed.head()).get(":, -1");
      return new NDList(last.matMul(table.getValue(store, last.getDevice(), training).transpose()));
    }

    @Override
    protected void initializeChildBlocks(NDManager manager, DataType type, Shape... inputShapes) {
      table.initialize(manager, type, inputShapes);
      norm.initialize(manager, type, table.getOutputShapes(inputShapes));
      attention.initialize(manager, type, table.getOutputShapes(inputShapes));
    }

    @Override
    public Shape[] getOutputShapes(Shape[] inputShapes) {
      return new Shape[] {new Shape(inputShapes[0].head(), 9)};
    }
  }
}
