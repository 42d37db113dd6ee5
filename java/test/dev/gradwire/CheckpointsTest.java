package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.training.ParameterStore;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Side;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What a program does with its checkpoints, besides resuming from the newest. */
class CheckpointsTest {
  private static final Path MODULE = Path.of("cc/testing/classifier.pt");

  private static Gradwire saving(Path folder) {
    return Gradwire.builder().optCheckpoint(folder, 2).optOwnDataPosition(true).build();
  }

  private static Digits withNorms() {
    return new Digits(
        Networks.mlp(12)
            .add(BatchNorm.builder().build())
            .add(LayerNorm.builder().build())
            .add(Networks.mlp(10)));
  }

  private static float[] predict(Model model) {
    try (NDManager manager = NDManager.newBaseManager()) {
      NDList input = new NDList(manager.arange(128f).sin().reshape(2, 1, 8, 8));
      return model
          .getBlock()
          .forward(new ParameterStore(manager, false), input, false)
          .head()
          .toFloatArray();
    }
  }

  @Test
  void loadsIntoModelThatIsNotInitializedAndGoesBack(@TempDir Path folder) {
    List<float[]> outputs = new ArrayList<>();
    for (int start = 0; start < 2; start++) {
      try (Digits digits = withNorms()) {
        digits.train(Digits.config(saving(folder)), 2);
        outputs.add(predict(digits.model));
      }
    }
    try (Digits fresh = withNorms()) {
      assertRefused(
          IllegalArgumentException.class,
          "give the shapes",
          () -> Checkpoints.in(folder).load(fresh.model));
      Checkpoints.in(folder).load(fresh.model, Digits.INPUT);
      assertArrayEquals(outputs.get(1), predict(fresh.model));
    }
    assertRefused(
        GradwireException.class, "Its steps are: 4, 2", () -> Checkpoints.in(folder).goBack(3));
    Checkpoints.in(folder).goBack(2);
    Gradwire gradwire = saving(folder);
    try (Digits digits = withNorms()) {
      digits.train(Digits.config(gradwire), 0);
      assertEquals(2, gradwire.getStep());
      assertArrayEquals(outputs.get(0), predict(digits.model));
    }
  }

  @Test
  void leavesAnotherModelAsItIs(@TempDir Path folder) {
    try (Digits digits = Digits.mlp()) {
      digits.train(Digits.config(saving(folder)), 2);
    }
    try (Digits wider = new Digits(Networks.mlp(12, 11));
        Digits deeper = new Digits(Networks.mlp(12, 10, 10))) {
      float[] before = wider.train(Digits.config(), 0);
      assertRefused(
          GradwireException.class,
          "[11] here and float32 [10] there",
          () -> Checkpoints.in(folder).load(wider.model));
      assertArrayEquals(before, wider.weights());
      assertRefused(
          GradwireException.class,
          "and absent there",
          () -> Checkpoints.in(folder).load(deeper.model, Digits.INPUT));
      assertRefused(
          GradwireException.class,
          "best",
          () -> Checkpoints.in(folder).withBest().load(wider.model));
    }
  }

  @Test
  void loadsAndExportsModuleWithItsBuffersUnderItsOwnNames(@TempDir Path folder) throws Exception {
    List<float[]> outputs = new ArrayList<>();
    for (boolean trains : new boolean[] {true, false}) {
      try (Model base = Model.newInstance("classifier")) {
        base.load(MODULE, null, Map.of("trainParam", Boolean.toString(trains)));
        try (Digits digits =
            new Digits(new SequentialBlock().add(base.getBlock()).add(Networks.mlp(10)))) {
          if (trains) {
            digits.train(Digits.config(saving(folder)), 3);
          } else {
            Checkpoints.in(folder).load(digits.model, Digits.INPUT);
          }
          outputs.add(predict(digits.model));
        }
      }
    }
    assertClose(outputs.get(0), outputs.get(1), Side.ROUNDING);
    Path file = folder.resolve("model.safetensors");
    Checkpoints.in(folder).withPrefix("01").export(file);
    try (NDManager manager = NDManager.newBaseManager()) {
      assertEquals(
          "first_weight input_weight norm_bias output_weight running_mean running_var"
              + " second_weight",
          Wire.readSafetensors(manager, file).stream()
              .map(NDArray::getName)
              .sorted()
              .collect(Collectors.joining(" ")));
    }
  }
}
