package dev.gradwire;

import static dev.gradwire.SubModels.linear;
import static dev.gradwire.SubModels.sequence;
import static dev.gradwire.SubModels.sizeOf;
import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.Model;
import ai.djl.basicmodelzoo.basic.Mlp;
import ai.djl.basicmodelzoo.cv.classification.MobileNetV1;
import ai.djl.basicmodelzoo.cv.classification.ResNetV1;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.LambdaBlock;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv2d;
import ai.djl.nn.pooling.Pool;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.nn.transformer.TransformerEncoderBlock;
import dev.gradwire.nn.ScaledDotProductAttentionBlock;
import dev.gradwire.testing.Checks;
import java.util.List;
import org.junit.jupiter.api.Test;

/** Factories that do not take their widths from {@code Widths.of}. */
class ResizedModelTest {
  private static final Shape VECTORS = new Shape(2, 6);

  @Test
  void theZoosResNetNarrowsThoughItHasNoWidthArgument() throws Exception {
    SubModels resNet = SubModels.of(widths -> resNet(8, 8, 10), 1, 8, 8);
    assertEquals(List.of(), resNet.model().getNotes());
    for (double rate : SubModels.RATES) {
      resNet.assertTrainsASlice(rate, sizeOf(resNetLike((int) (16 * rate)), 1, 8, 8));
    }
  }

  @Test
  void aBottleneckResNetNarrowsAllButAnOutputOfTheSameWidth() {
    ScalableModel model = ScalableModel.of(widths -> resNet(18, 40, 64), new Shape(1, 1, 40, 40));
    assertEquals(List.of(), model.getNotes());
    assertEquals(1 + 4 + 16, model.getSpec().split(" scaled\n").length - 1);
    assertContains(model.getSpec(), " 64 labels\n");
  }

  @Test
  void theZoosMobileNetTakesTheRateAsItsMultiplier() throws Exception {
    SubModels mobileNet = SubModels.of(widths -> mobileNet(widths.getRate()), 1, 8, 8);
    assertEquals(List.of(), mobileNet.model().getNotes());
    for (double rate : SubModels.RATES) {
      mobileNet.assertTrainsASlice(rate, sizeOf(mobileNet(rate), 1, 8, 8));
    }
    // The factory rounds 32 times these down to 1, where a depthwise layer looks plain, and to 0.
    mobileNet.assertTrainsASlice(0.05, mobileNetSize(2, 4, 7, 13, 26, 52));
    mobileNet.assertTrains(1.0 / 64, mobileNetSize(1, 1, 2, 4, 8, 16));
  }

  @Test
  void aMultiplierNarrowsOnlyTheLayersThatItSizes() throws Exception {
    SubModels model =
        SubModels.of(
            widths ->
                sequence(
                    linear((int) (10 * widths.getRate())),
                    linear(7),
                    linear(widths.of(20)),
                    linear(3)),
            6);
    assertEquals(List.of(), model.model().getNotes());
    model.assertTrainsASlice(0.25, sizeOf(sequence(linear(3), linear(7), linear(5), linear(3)), 6));
  }

  @Test
  void aFactoryThatRoundsToAMultipleKeepsIt() {
    ScalableModel model =
        ScalableModel.of(
            widths -> {
              int width = 4 * (int) Math.ceil(4 * widths.getRate());
              return sequence(linear(width), Blocks.batchFlattenBlock(width), linear(3));
            },
            VECTORS);
    assertContains(model.getSpec(), "group g0 16 scaled multiple 4\n");
  }

  @Test
  void aTransformerNarrowsToWholeHeads() throws Exception {
    SubModels model = SubModels.ofTokens(widths -> transformer(24, 40));
    assertEquals(List.of(), model.model().getNotes());
    model.assertTrains(0.25, sizeOf(transformer(8, 10), 5));
    model.assertTrains(0.0625, sizeOf(transformer(4, 3), 5));
  }

  @Test
  void aWidthThatIsWrittenIntoTheCodeStaysAndIsNoted() throws Exception {
    SubModels model =
        SubModels.of(
            widths ->
                sequence(linear(16), linear(8), Blocks.batchFlattenBlock(8), linear(16), linear(3)),
            6);
    assertEquals(1, model.model().getNotes().size());
    assertContains(model.model().getNotes().get(0), "02Linear_weight keeps its full width");
    model.assertTrainsASlice(0.25, sizeOf(sequence(linear(4), linear(8), linear(4), linear(3)), 6));
  }

  @Test
  void saysWhenNothingNarrowsOrVeryLittle() {
    ScalableModel flat = ScalableModel.of(widths -> linear(3), VECTORS);
    assertContains(Checks.logOf(flat::getSpec), "Nothing in this model narrows");

    ScalableModel opaque =
        ScalableModel.of(
            widths -> sequence(linear(8), LambdaBlock.singleton(x -> x.cumSum(1)), linear(3)),
            VECTORS);
    assertContains(opaque.getNotes().get(0), "because of the block/02LambdaBlock");
    assertContains(opaque.getNotes().get(1), "Nothing in this model narrows");

    ScalableModel head =
        ScalableModel.of(
            widths -> sequence(new Mlp(6, 20, new int[] {50}), linear(widths.of(4)), linear(3)),
            VECTORS);
    assertContains(head.getNotes().get(0), "a client gets at least 95% of this model");

    try (NDManager manager = NDManager.newBaseManager()) {
      ScalableModel loaded =
          ScalableModel.of(
              widths -> {
                Block block = new Mlp(6, 3, new int[] {8});
                block.initialize(manager, DataType.FLOAT32, VECTORS);
                return block;
              },
              VECTORS);
      assertContains(loaded.getNotes().get(0), "Nothing in this model narrows");
    }
  }

  @Test
  void aSpecByHandDecidesWhichLayersAreResized() {
    ScalableModel model = ScalableModel.of(widths -> new Mlp(6, 3, new int[] {8, 12}), VECTORS);
    ScalableModel edited = model.withSpec(model.getSpec().replace("g0 8 scaled", "g0 8 fixed"));
    try (Model narrow = edited.network.build(edited.spec(), 0.25)) {
      assertEquals(
          new Shape(3, 8),
          narrow.getBlock().getParameters().get("04Linear_weight").getArray().getShape());
    }
  }

  private static Block resNet(int layers, int side, int classes) {
    return ResNetV1.builder()
        .setImageShape(new Shape(1, side, side))
        .setNumLayers(layers)
        .setOutSize(classes)
        .build();
  }

  /** The layers of the zoo's ResNet of 8 layers, whose width is 16. */
  private static Block resNetLike(int width) {
    SequentialBlock block = new SequentialBlock();
    block.add(
        Conv2d.builder().setFilters(width).setKernelShape(new Shape(3, 3)).optBias(false).build());
    for (int times : new int[] {1, 2, 4}) {
      block.add(ResNetV1.residualUnit(width * times, new Shape(1, 1), false, false, 0.9f));
    }
    return block.add(Pool.globalAvgPool2dBlock()).add(linear(10));
  }

  private static Block mobileNet(double multiplier) {
    return MobileNetV1.builder().optWidthMultiplier((float) multiplier).setOutSize(10).build();
  }

  /**
   * Takes what has become of its widths from 32 to 1024. A batch norm has four values a channel.
   */
  private static long mobileNetSize(long... widths) {
    long in = widths[0];
    long size = 13 * in;
    for (int stage : new int[] {1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 4, 5, 5}) {
      size += 13 * in + (in + 4) * widths[stage];
      in = widths[stage];
    }
    return size + 10 * (in + 1);
  }

  private static Block transformer(int width, int hidden) {
    return sequence(
        new IdEmbedding.Builder().setDictionarySize(9).setEmbeddingSize(width).build(),
        new TransformerEncoderBlock(width, 4, hidden, 0, Activation::relu),
        ScaledDotProductAttentionBlock.builder()
            .setEmbeddingSize(width)
            .setHeadCount(2)
            .optAttentionProbsDropoutProb(0)
            .build(),
        new dev.gradwire.nn.TransformerEncoderBlock(width, 2, hidden, 0, Activation::relu),
        Blocks.batchFlattenBlock(),
        linear(3));
  }
}
