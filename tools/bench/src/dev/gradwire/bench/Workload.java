package dev.gradwire.bench;

import ai.djl.basicmodelzoo.cv.classification.ResNetV1;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import dev.gradwire.examples.Networks;
import java.util.Arrays;
import java.util.Locale;
import java.util.function.Supplier;

/** A network, and the shape of its batches. */
enum Workload {
  SMALL(new Shape(64, 1, 28, 28), () -> Networks.mlp(128, 64, 10)),
  DEEP(new Shape(64, 1, 28, 28), () -> layers(100)),
  RESNET(new Shape(8, 3, 64, 64), Workload::resNet),
  WIDE(new Shape(64, 1, 28, 28), () -> Networks.mlp(4096, 3328, 10)),
  WIDE_32(new Shape(32, 1, 28, 28), WIDE.factory),
  TENSORS_1000(DEEP.batch, () -> layers(499)),
  TENSORS_10000(DEEP.batch, () -> layers(4999));

  final Shape batch;
  private final Supplier<Block> factory;

  Workload(Shape batch, Supplier<Block> factory) {
    this.batch = batch;
    this.factory = factory;
  }

  Block newBlock() {
    return factory.get();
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

  private static Block resNet() {
    return ResNetV1.builder()
        .setImageShape(new Shape(3, 64, 64))
        .setNumLayers(18)
        .setOutSize(10)
        .build();
  }
}
