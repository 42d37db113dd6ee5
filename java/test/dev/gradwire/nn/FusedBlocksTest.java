package dev.gradwire.nn;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.MalformedModelException;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import dev.gradwire.BlockOptimizer;
import dev.gradwire.Gradwire;
import dev.gradwire.GradwireException;
import dev.gradwire.testing.Optimizers;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class FusedBlocksTest {
  private final NDManager manager = NDManager.newBaseManager();
  private final NDArray own = random(2, 20, 16);
  private final NDArray other = random(2, 17, 16);

  @AfterEach
  void close() {
    manager.close();
  }

  @Test
  void attentionLoadsDjlsParametersAndAgreesWithItOnEveryKindOfInput() throws Exception {
    for (NDList inputs :
        List.of(
            new NDList(own),
            new NDList(own, random(2, 20, 20).gt(0)),
            new NDList(own, random(2, 1, 1, 20)),
            new NDList(own, other, own.neg()),
            new NDList(
                own, other, own.neg(), random(2, 17, 20).gt(0).toType(DataType.INT32, false)))) {
      assertAlike(
          () ->
              ai.djl.nn.transformer.ScaledDotProductAttentionBlock.builder()
                  .setEmbeddingSize(16)
                  .setHeadCount(4)
                  .build(),
          FusedBlocksTest::attention,
          inputs);
    }
  }

  @Test
  void soDoesTheEncoder() throws Exception {
    for (NDList inputs : List.of(new NDList(own), new NDList(own, random(2, 20, 20).gt(0)))) {
      assertAlike(
          () ->
              new ai.djl.nn.transformer.TransformerEncoderBlock(16, 2, 24, 0.2f, Activation::gelu),
          () -> new TransformerEncoderBlock(16, 2, 24, 0.2f, Activation::gelu),
          inputs);
    }
  }

  @Test
  void wrongInputsAreErrors() {
    Block block = attention();
    block.initialize(manager, DataType.FLOAT32, own.getShape());
    ParameterStore store = new ParameterStore(manager, false);
    assertRefused(
        IllegalArgumentException.class,
        "1 to 4",
        () -> block.forward(store, new NDList(own, own, own, own, own), true));
    assertRefused(
        GradwireException.class,
        "size",
        () -> block.forward(store, new NDList(own, random(2, 1, 1, 19)), true));
  }

  private static Block attention() {
    return ScaledDotProductAttentionBlock.builder().setEmbeddingSize(16).setHeadCount(4).build();
  }

  private void assertAlike(Supplier<Block> djl, Supplier<Block> gradwire, NDList inputs)
      throws IOException, MalformedModelException {
    for (boolean fast : new boolean[] {false, true}) {
      Block stock = new SequentialBlock().add(djl.get());
      stock.initialize(manager, DataType.FLOAT32, own.getShape());
      Block fused = new SequentialBlock().add(gradwire.get());
      fused.loadParameters(manager, new DataInputStream(new ByteArrayInputStream(saved(stock))));
      fused.initialize(manager, DataType.FLOAT32, own.getShape());
      assertEquals(stock.getParameters().keys(), fused.getParameters().keys());
      assertArrayEquals(saved(stock), saved(fused));
      Gradwire tuned = Gradwire.builder().optFastOperators(fast).build();
      BlockOptimizer open = tuned.newOptimizer(stock, Optimizers.sgd(1));
      try (open) {
        for (boolean training : new boolean[] {false, true}) {
          List<float[]> expected = bothPasses(stock, inputs, training);
          List<float[]> actual = bothPasses(fused, inputs, training);
          for (int i = 0; i < expected.size(); i++) {
            assertClose(expected.get(i), actual.get(i), 1e-3);
          }
        }
      }
    }
  }

  private List<float[]> bothPasses(Block block, NDList inputs, boolean training) {
    Engine.getInstance().setRandomSeed(1);
    List<float[]> results = new ArrayList<>();
    try (GradientCollector collector = Engine.getInstance().newGradientCollector()) {
      NDArray output = block.forward(new ParameterStore(manager, false), inputs, training).head();
      results.add(output.toFloatArray());
      if (training) {
        collector.backward(output.sin().sum());
        block.getParameters().values().stream()
            .filter(Parameter::requiresGradient)
            .forEach(each -> results.add(each.getArray().getGradient().toFloatArray()));
      }
    }
    return results;
  }

  private static byte[] saved(Block block) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    block.saveParameters(new DataOutputStream(bytes));
    return bytes.toByteArray();
  }

  private NDArray random(long... sizes) {
    Engine.getInstance().setRandomSeed((int) new Shape(sizes).size());
    return manager.randomNormal(new Shape(sizes));
  }
}
