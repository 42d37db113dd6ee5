package dev.gradwire;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.modality.nlp.DefaultVocabulary;
import ai.djl.modality.nlp.embedding.TrainableWordEmbedding;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.LambdaBlock;
import ai.djl.nn.ParallelBlock;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv2d;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.Dropout;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.nn.pooling.Pool;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.nn.transformer.TransformerEncoderBlock;
import ai.djl.training.ParameterStore;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.internal.model.WidthCalls;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Every spec here has passed the permutation test, since {@code getSpec} runs it. */
class ScalableModelTest {
  private static final Shape VECTORS = new Shape(2, 6);
  private static final Shape IMAGES = new Shape(2, 3, 8, 8);

  @Test
  void derivesAPerceptron() {
    ScalableModel model =
        ScalableModel.of(
            widths ->
                sequence(
                    linear(widths.of(10)),
                    widths.scaler(),
                    Activation.reluBlock(),
                    Dropout.builder().build(),
                    linear(4 * widths.of(3)),
                    linear(5)),
            VECTORS);
    assertEquals(
        "group g0 10 scaled\ngroup g1 12 scaled multiple 4\ngroup labels2 5 labels\n"
            + "parameter 01Linear_weight [g0, 6]\nparameter 01Linear_bias [g0]\n"
            + "parameter 05Linear_weight [g1, g0]\nparameter 05Linear_bias [g1]\n"
            + "parameter 06Linear_weight [labels2, g1]\nparameter 06Linear_bias [labels2]\n",
        model.getSpec());
    assertEquals(List.of(), model.getNotes());
  }

  @Test
  void derivesConvolutionsNormsAndFlattening() {
    assertDerived(
        widths ->
            sequence(
                conv(widths.of(8), 1),
                BatchNorm.builder().build(),
                conv(widths.of(8), widths.of(8)),
                Pool.maxPool2dBlock(new Shape(2, 2)),
                conv(widths.of(6), 1),
                new StaticBatchNorm(),
                Blocks.batchFlattenBlock(),
                LayerNorm.builder().build(),
                linear(3)),
        IMAGES,
        "statistic 02BatchNorm_runningVar [g0]",
        "03Conv2d_weight [g0, 1, 3, 3]",
        "local 06StaticBatchNorm_runningMean [g1]",
        "08LayerNorm_gamma [g1*16]",
        "[labels2, g1*16]");
  }

  @Test
  void tellsAdditionFromConcatenation() {
    assertDerived(
        widths ->
            sequence(
                conv(widths.of(8), 1),
                new ParallelBlock(
                    all -> new NDList(all.get(0).head().addi(all.get(1).head())),
                    List.of(
                        sequence(conv(widths.of(8), 1), conv(widths.of(8), 1)),
                        Blocks.identityBlock())),
                new ParallelBlock(
                    all ->
                        new NDList(
                            all.get(0)
                                .head()
                                .concat(all.get(1).head(), 1)
                                .concat(all.get(2).head(), 1)),
                    List.of(Blocks.identityBlock(), conv(2, 1), conv(widths.of(8), 1))),
                Pool.globalAvgPool2dBlock(),
                linear(3)),
        IMAGES,
        "01Conv2d_weight [g1, 3, 3, 3]",
        "02Conv2d_weight [g1, g0, 3, 3]",
        "[labels3, g1 + 2 + g2]");
  }

  @Test
  void derivesEmbeddingsAttentionAndEncoders() {
    Function<Widths, Block> factory =
        widths -> {
          int width = widths.of(16, 4);
          return sequence(
              new IdEmbedding.Builder().setDictionarySize(9).setEmbeddingSize(width).build(),
              new TransformerEncoderBlock(width, 4, widths.of(24), 0.1f, Activation::relu),
              ScaledDotProductAttentionBlock.builder()
                  .setEmbeddingSize(width)
                  .setHeadCount(2)
                  .build(),
              linear(9));
        };
    ScalableModel model = ScalableModel.of(factory, new Shape(2, 5)).withInputType(DataType.INT64);
    assertHas(
        model,
        "embedding [labels0, g1]",
        "group g1 16 scaled multiple 4",
        "keyProjection_weight [4*g2, g1]",
        "queryProjection_weight [4*g2, g1]",
        "resultProjection_weight [g1, 4*g3]",
        "valueProjection_weight [2*g6, g1]");

    Function<Widths, Block> bagOfWords =
        widths ->
            sequence(
                new TrainableWordEmbedding(
                    new DefaultVocabulary(List.of("a", "b", "c")), widths.of(8)),
                LambdaBlock.singleton(x -> x.transpose(0, 2, 1).mean(new int[] {2})),
                linear(2));
    assertHas(
        ScalableModel.of(bagOfWords, new Shape(2, 5)).withInputType(DataType.INT64),
        "embedding [3, g0]",
        "[labels1, g0]");
  }

  @Test
  void aSharedLayerIsAnAliasAndAFrozenOneIsNotSentBack() {
    assertDerived(
        widths -> {
          Block shared = linear(widths.of(8));
          Block frozen = linear(widths.of(8));
          frozen.freezeParameters(true);
          return sequence(frozen, shared, shared, linear(2));
        },
        VECTORS,
        "frozen 01Linear_weight [g0, 6]",
        "02Linear_weight [g0, g0]",
        "alias 03Linear_weight 02Linear_weight");
  }

  @Test
  void keepsAtFullWidthWhatItDoesNotUnderstandAndSaysSo() {
    ScalableModel model =
        ScalableModel.of(
            widths ->
                sequence(
                    linear(widths.of(8)),
                    linear(widths.of(8)),
                    LambdaBlock.singleton(x -> x.cumSum(1)),
                    linear(widths.of(8)),
                    linear(widths.of(3))),
            VECTORS);
    assertEquals(
        "full_width_calls 1 3\n", model.getSpec().substring(model.getSpec().indexOf("full_")));
    assertContains(model.getSpec(), "04Linear_weight [g1, 8]");
    assertContains(
        model.getNotes().toString(),
        "02Linear_weight keeps its full width, because of the block/03LambdaBlock");
    assertContains(model.getNotes().toString(), "the model's output");

    ScalableModel rigid =
        ScalableModel.of(
            widths ->
                sequence(
                    linear(widths.of(8)),
                    Blocks.batchFlattenBlock(8),
                    linear(widths.of(4)),
                    linear(2)),
            VECTORS);
    assertContains(rigid.getSpec(), "03Linear_weight [g0, 8]");
    assertContains(rigid.getNotes().toString(), "Call 0 of Widths.of gives its full 8");
  }

  @Test
  void findsTheLabelsBehindASoftmaxButNotInASingleOutput() {
    assertDerived(
        widths ->
            sequence(
                linear(widths.of(8)),
                linear(3),
                Blocks.batchFlattenBlock(),
                LambdaBlock.singleton(x -> x.softmax(1))),
        VECTORS,
        "02Linear_weight [labels1, g0]");
    assertDerived(
        widths -> sequence(linear(widths.of(8)), linear(1)), VECTORS, "02Linear_weight [1, g0]");
  }

  @Test
  void aLayerAtFullWidthIsNotScaled() {
    NativeLoader.load();
    Widths widths = new Widths(new WidthCalls(0.5, Set.of(0)));
    try (NDManager manager = NDManager.newBaseManager()) {
      for (float expected : new float[] {1, 2}) {
        assertEquals(8 / expected, widths.of(8));
        assertEquals(
            expected,
            widths
                .scaler()
                .forward(new ParameterStore(manager, false), new NDList(manager.create(1f)), true)
                .head()
                .getFloat());
      }
    }
  }

  @Test
  void aSpecByHandIsTestedToo() {
    ScalableModel model =
        ScalableModel.of(
            widths -> sequence(linear(widths.of(8)), linear(widths.of(8)), linear(2)), VECTORS);
    String spec = model.getSpec();
    assertEquals(spec.replace("g1", "mine"), model.withSpec(spec.replace("g1", "mine")).getSpec());
    assertRefused(
        GradwireException.class,
        "fails the permutation test",
        model.withSpec(spec.replace("02Linear_bias [g1]", "02Linear_bias [g0]"))::getSpec);
    assertRefused(
        GradwireException.class,
        "but the factory's block has",
        model.withSpec(spec.replace("g0 8 scaled", "g0 8 fixed"))::getSpec);
    assertRefused(GradwireException.class, "line 1", () -> model.withSpec("grup"));
  }

  @Test
  void widthsRoundUpToWholeHeads() {
    NativeLoader.load();
    Widths widths = new Widths(new WidthCalls(0.3, Set.of()));
    assertEquals(List.of(39, 40, 3), List.of(widths.of(128), widths.of(128, 8), widths.of(10)));
    assertRefused(IllegalArgumentException.class, "multiple of its heads", () -> widths.of(10, 4));
  }

  private static void assertDerived(Function<Widths, Block> factory, Shape input, String... lines) {
    assertHas(ScalableModel.of(factory, input), lines);
  }

  private static void assertHas(ScalableModel model, String... lines) {
    Stream.of(lines).forEach(line -> assertContains(model.getSpec(), line));
    assertEquals(List.of(), model.getNotes());
  }

  private static Block sequence(Block... blocks) {
    return new SequentialBlock().addAll(blocks);
  }

  private static Block linear(int units) {
    return Linear.builder().setUnits(units).build();
  }

  private static Block conv(int filters, int groups) {
    return Conv2d.builder()
        .setFilters(filters)
        .optGroups(groups)
        .setKernelShape(new Shape(3, 3))
        .optPadding(new Shape(1, 1))
        .build();
  }
}
