package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.ndarray.NDList;
import ai.djl.nn.Parameter;
import ai.djl.training.Trainer;
import ai.djl.util.Pair;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.gradwire.Gradwire;
import dev.gradwire.Recipe;
import dev.gradwire.testing.Checks;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The {@code gradwire inspect} program, and the stored checkpoint of each format version. */
class InspectTest {
  /** Three steps of {@code Digits.normalized()} in {@code fit}. */
  private static final Path VERSION_1 = Path.of("tests/samples/checkpoint-version-1");

  @TempDir Path folder;
  private Path run;

  @BeforeEach
  void copyTheSample() throws IOException {
    run = folder.resolve("a run");
    try (Stream<Path> files = Files.walk(VERSION_1)) {
      for (Path file : files.collect(Collectors.toList())) {
        Path copy = run.resolve(VERSION_1.relativize(file).toString());
        if (Files.isDirectory(file)) {
          Files.createDirectories(copy);
        } else {
          Files.write(copy, Files.readAllBytes(file));
        }
      }
    }
  }

  @Test
  void storedCheckpointResumesWithTheWeightsThatItExports() throws Exception {
    Path exported = folder.resolve("weights.safetensors");
    inspect(0, run, "--export_weights", exported);
    Gradwire gradwire = Gradwire.builder().optCheckpoint(run, 0).build();
    try (Digits digits = Digits.normalized()) {
      Trainer trainer = digits.trainer(Digits.config(gradwire));
      assertEquals(3, gradwire.getStep());
      NDList weights = NDList.decode(trainer.getManager(), Files.readAllBytes(exported));
      assertEquals(8, weights.size());
      for (Pair<String, Parameter> each : digits.model.getBlock().getParameters()) {
        assertEquals(weights.get(each.getKey()), each.getValue().getArray());
      }
      assertEquals(-0.10367933f, digits.weights()[1]);
      String log =
          Checks.logOf(
              () -> gradwire.fit(trainer, 2, digits.dataset(3 * Digits.BATCH).build(), null));
      assertFalse(log.contains("WARN"), log);
      assertEquals(6, gradwire.getStep());
    }
    assertContains(inspect(0, exported), "safetensors, verified");
  }

  @Test
  void exportsTheAveragesOfOneLayer() throws Exception {
    Path averaged = folder.resolve("averaged");
    Path exported = folder.resolve("layer.safetensors");
    Gradwire gradwire = Gradwire.builder().optCheckpoint(averaged, 0).build();
    Recipe recipe = Recipe.builder(Optimizers.adam()).optEma(0.9f).build();
    try (Digits digits = Digits.mlp();
        Trainer trainer =
            digits.trainer(Side.STOCK.config(recipe).addTrainingListeners(gradwire))) {
      gradwire.fit(trainer, 1, digits.dataset(3 * Digits.BATCH).build(), null);
      inspect(0, averaged, "--export_weights", exported, "--ema", "--prefix", "02Linear_");
      NDList weights = NDList.decode(trainer.getManager(), Files.readAllBytes(exported));
      assertEquals(2, weights.size());
      assertNotEquals(weights.get("weight"), digits.parameter(0).getArray());
      gradwire.withEma(() -> assertEquals(weights.get("weight"), digits.parameter(0).getArray()));
    }
    assertContains(inspect(1, run, "--export_weights", exported, "--ema"), "average");
    assertContains(inspect(1, run, "--export_weights", exported, "--prefix", "absent"), "absent");
  }

  @Test
  void listsWhatCheckpointHolds() throws Exception {
    String text = inspect(0, run);
    assertContains(text, "step 3, with 0 skipped");
    assertContains(text, "data: 1 epochs and 0 batches");
    assertTrue(
        Pattern.compile("optimizer +float32 +\\[12, 64] +3072 +02Linear_weight/mean")
            .matcher(text)
            .find(),
        text);

    JsonObject json =
        JsonParser.parseString(inspect(0, "--json", run.resolve("000001-step-3")))
            .getAsJsonObject();
    assertEquals(3, json.getAsJsonObject("run").get("step").getAsInt());
    assertEquals(8 + 12 + 1, json.getAsJsonArray("tensors").size());
    assertContains(inspect(0, run.resolve("000001-step-3/model.tensors")), "tensor file, verified");
  }

  @Test
  void namesWhatIsWrong() throws Exception {
    Path part = run.resolve("000001-step-3/optimizer.tensors");
    byte[] bytes = Files.readAllBytes(part);
    bytes[1000] ^= 1;
    Files.write(part, bytes);
    assertContains(inspect(1, run), "optimizer.tensors: the tensor file is damaged");
    assertContains(inspect(1, folder.resolve("absent")), "No such file");
    assertContains(inspect(1, folder), "holds no checkpoints");
    assertContains(
        inspect(1, Files.writeString(folder.resolve("notes"), "some text, and no tensors")),
        "not a tensor file");
    assertContains(inspect(2), "Usage");
    assertContains(inspect(2, run, "--jsno"), "jsno");
    assertContains(inspect(0, "--help"), "Example");
  }

  private static String inspect(int status, Object... args)
      throws IOException, InterruptedException {
    List<String> command = new ArrayList<>(List.of("cc/cli/gradwire", "inspect"));
    Arrays.stream(args).map(Object::toString).forEach(command::add);
    Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
    String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    assertEquals(status, process.waitFor(), output);
    return output;
  }
}
