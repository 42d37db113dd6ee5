package dev.gradwire;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Parameter;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.initializer.Initializer;
import ai.djl.util.PairList;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Checks;
import dev.gradwire.testing.Digits;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Parameters that a block uses but does not list. */
class UnlistedTest {
  @TempDir Path folder;

  @Test
  void oneResumesWithItsMomentsEvenPastRunsThatNeverUseIt() throws Exception {
    float[] expected = fit(folder.resolve("whole"), 3);
    assertNotEquals(1, expected[0], 0.01);
    fit(folder, 1);
    try (Digits digits = new Digits(Networks.mlp(10).add(new Scale()))) {
      Gradwire gradwire = Gradwire.builder().optCheckpoint(folder, 0).build();
      digits.trainer(Digits.config(gradwire));
      gradwire.saveCheckpoint();
    }
    assertArrayEquals(expected, fit(folder, 3));
  }

  @Test
  void thoseThatCannotBeToldApartOrSentAreRefused() {
    try (Digits digits = new Digits(Networks.mlp(10).add(new Scale()).add(new Scale()))) {
      Checks.assertRefused(
          GradwireException.class,
          "without listing them",
          () ->
              digits.train(Digits.config(Gradwire.builder().optCheckpoint(folder, 0).build()), 1));
    }
    try (Digits digits = new Digits(Networks.mlp(10).add(new Scale()))) {
      Gradwire compressing = Gradwire.builder().optCompression(Compression.parse("fp16")).build();
      Checks.assertRefused(
          GradwireException.class, "scale", () -> digits.train(Digits.config(compressing), 1));
    }
  }

  private static float[] fit(Path checkpoints, int epochs) throws Exception {
    Gradwire gradwire = Gradwire.builder().optCheckpoint(checkpoints, 0).build();
    Scale scale = new Scale();
    try (Digits digits = new Digits(Networks.mlp(10).add(scale));
        Trainer trainer = digits.trainer(Digits.config(gradwire))) {
      gradwire.fit(trainer, epochs, digits.dataset(4 * Digits.BATCH).build(), null);
      return scale.factor.getArray().toFloatArray();
    }
  }

  private static final class Scale extends AbstractBlock {
    final Parameter factor =
        Parameter.builder()
            .setName("scale")
            .setType(Parameter.Type.WEIGHT)
            .optInitializer(Initializer.ONES)
            .optShape(new Shape(10))
            .build();

    @Override
    public void initialize(NDManager manager, DataType type, Shape... inputs) {
      super.initialize(manager, type, inputs);
      factor.initialize(manager, type);
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
      return new NDList(
          inputs.head().mul(store.getValue(factor, inputs.head().getDevice(), training)));
    }

    @Override
    public Shape[] getOutputShapes(Shape[] inputs) {
      return inputs;
    }
  }
}
