package dev.gradwire.examples;

import ai.djl.basicmodelzoo.cv.classification.ResNetV1;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.SequentialBlock;

/** The networks that the demo can train. */
enum DemoModel {
  RESNET50("the ResNet-50 of DJL's model zoo") {
    @Override
    Block create(Shape image, int classes) {
      long factor = (LEAST_SIDE + image.get(0) - 1) / image.get(0);
      return new SequentialBlock()
          .add(images -> new NDList(enlarged(images.head(), factor)))
          .add(
              ResNetV1.builder()
                  .setImageShape(new Shape(1, factor * image.get(0), factor * image.get(1)))
                  .setNumLayers(50)
                  .setOutSize(classes)
                  .build());
    }
  },
  MLP("an MLP with layers of 1024 and 512") {
    @Override
    Block create(Shape image, int classes) {
      return Networks.mlp(1024, 512, classes);
    }
  };

  /** ResNet-50 halves an image five times. */
  private static final int LEAST_SIDE = 56;

  final String description;

  DemoModel(String description) {
    this.description = description;
  }

  abstract Block create(Shape image, int classes);

  private static NDArray enlarged(NDArray images, long factor) {
    return images.repeat(1, factor).repeat(2, factor).expandDims(1);
  }
}
