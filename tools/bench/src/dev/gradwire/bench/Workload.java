package dev.gradwire.bench;

import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.basicmodelzoo.cv.classification.ResNetV1;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.nn.transformer.TransformerEncoderBlock;
import dev.gradwire.examples.Networks;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import java.util.function.Supplier;

/** A network, and the shape of its batches. training/models.py has PyTorch's twins. */
enum Workload {
  SMALL(new Shape(64, 1, 28, 28), () -> Networks.mlp(128, 64, 10)),
  DEEP(new Shape(64, 1, 28, 28), () -> layers(100)),
  RESNET(new Shape(8, 3, 64, 64), () -> resNet(18, 64)),
  RESNET50(new Shape(16, 3, 96, 96), () -> resNet(50, 96)),
  TRANSFORMER(new Shape(8, 128), () -> transformer(false)),
  TRANSFORMER_FUSED(TRANSFORMER.batch, () -> transformer(true)),
  /** Its block is the TorchScript module in the file that {@link #MODULE} names. */
  MINILM(new Shape(8, 128), null),
  WIDE(new Shape(64, 1, 28, 28), () -> Networks.mlp(4096, 3328, 10)),
  WIDE_32(new Shape(32, 1, 28, 28), WIDE.factory),
  /** It has 191 MiB. */
  HUGE(WIDE.batch, () -> Networks.mlp(6688, 6688, 10)),
  TENSORS_1000(DEEP.batch, () -> layers(499)),
  TENSORS_10000(DEEP.batch, () -> layers(4999));

  /** A system property. */
  static final String MODULE = "gradwire.bench.module";

  private static final int VOCABULARY = 8000;

  final Shape batch;
  private final Supplier<Block> factory;

  Workload(Shape batch, Supplier<Block> factory) {
    this.batch = batch;
    this.factory = factory;
  }

  boolean isModule() {
    return factory == null;
  }

  void addTo(Model model) throws IOException {
    if (!isModule()) {
      model.setBlock(factory.get());
      return;
    }
    try {
      model.load(Path.of(System.getProperty(MODULE)), null, Map.of("trainParam", "true"));
    } catch (MalformedModelException e) {
      throw new IOException(e);
    }
  }

  /** Enlarges images of 8 by 8 pixels from 0 to 1, or makes a token of each pixel and its place. */
  NDArray inputsFrom(NDArray pixels) {
    if (batch.dimension() == 2) {
      long length = batch.get(1);
      NDArray places = pixels.getManager().arange((int) length).mul(VOCABULARY / length);
      return pixels
          .reshape(-1, 64)
          .repeat(1, length / 64)
          .mul(16)
          .add(places)
          .toType(DataType.INT64, false);
    }
    long side = batch.get(2);
    long factor = (side + 7) / 8;
    return pixels
        .expandDims(1)
        .repeat(new long[] {1, batch.get(1), factor, factor})
        .get(":, :, :{}, :{}", side, side);
  }

  String label() {
    return name().toLowerCase(Locale.ROOT).replace('_', '-');
  }

  private static Block layers(int hidden) {
    int[] widths = new int[hidden + 1];
    Arrays.fill(widths, 32);
    widths[hidden] = 10;
    return Networks.mlp(widths);
  }

  private static Block resNet(int layers, int side) {
    return ResNetV1.builder()
        .setImageShape(new Shape(3, side, side))
        .setNumLayers(layers)
        .setOutSize(10)
        .build();
  }

  private static Block transformer(boolean fused) {
    SequentialBlock net =
        new SequentialBlock()
            .add(
                new IdEmbedding.Builder()
                    .setDictionarySize(VOCABULARY)
                    .setEmbeddingSize(256)
                    .build());
    for (int layer = 0; layer < 4; layer++) {
      net.add(
          fused
              ? new dev.gradwire.nn.TransformerEncoderBlock(256, 4, 1024, 0.1f, Activation::gelu)
              : new TransformerEncoderBlock(256, 4, 1024, 0.1f, Activation::gelu));
    }
    return net.add(x -> new NDList(x.head().mean(new int[] {1})))
        .add(Linear.builder().setUnits(10).build());
  }
}
