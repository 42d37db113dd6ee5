package dev.gradwire.tests;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.Codec;
import dev.gradwire.Wire;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Holds Java, a C++ program, a decoder of its own and the stored samples to one another. */
class CompressedFormatTest {
  /** Written by a Python script, from the schema's comments. */
  private static final Path SAMPLES = Path.of("tests/samples/compressed");

  /** What {@code codec_peer encode} made of the input there, with {@link #SEED}. */
  private static final Path ENCODED = Path.of("tests/samples/encoded");

  private static final long SEED = 7;
  private static final Map<String, String> SPECS =
      Map.ofEntries(
          Map.entry("topk", "topk:0.05,values=bf16"),
          Map.entry("topk_half", "topk:0.5,values=int8"),
          Map.entry("randomk", "randomk:0.1"),
          Map.entry("threshold", "threshold:1.5,values=sign"),
          Map.entry("qsgd", "qsgd:4"),
          Map.entry("qsgd_max", "qsgd:100,norm=max,bucket=77"),
          Map.entry("fp16", "fp16"),
          Map.entry("bf16", "bf16"),
          Map.entry("int8", "int8"),
          Map.entry("int4", "int4"),
          Map.entry("sign", "sign"),
          Map.entry("exact", "exact"));

  private final NDManager manager = NDManager.newBaseManager();
  @TempDir Path folder;

  @AfterEach
  void close() {
    manager.close();
  }

  @Test
  void everyReaderDecodesTheStoredSamples() throws Exception {
    List<String> names;
    try (Stream<Path> files = Files.list(SAMPLES)) {
      names =
          files
              .map(file -> file.getFileName().toString().split("\\.")[0])
              .distinct()
              .collect(Collectors.toList());
    }
    assertEquals(8 * 4 + 3, names.size());
    for (String name : names) {
      Files.write(folder.resolve(name + ".compressed"), read(SAMPLES, name + ".compressed"));
    }
    peer("decode", List.of());

    for (String name : names) {
      byte[] message = read(SAMPLES, name + ".compressed");
      byte[] expected = read(SAMPLES, name + ".pb");
      assertArrayEquals(expected, read(folder, name + ".pb"), name);
      assertArrayEquals(expected, Wire.serialize(Codec.decode(manager, message)), name);
      NDArray array = Wire.deserialize(manager, expected);
      NDArray reference = manager.create(ReferenceDecoder.decode(message), array.getShape());
      assertArrayEquals(
          expected, Wire.serialize(reference.toType(array.getDataType(), true)), name);
    }
  }

  @Test
  void aSeedStillGivesTheStoredBytes() throws IOException {
    NDArray input = Wire.deserialize(manager, read(ENCODED, "input.pb"));
    for (String name : SPECS.keySet()) {
      byte[] message = Codec.parse(SPECS.get(name)).encode(input, SEED);
      assertArrayEquals(read(ENCODED, name + ".compressed"), message, name);
    }
  }

  @Test
  void bothLanguagesWriteTheSameBytesAndAnyReaderDecodesThem() throws Exception {
    NDArray input = manager.randomNormal(new Shape(3, 50_001));
    Files.write(folder.resolve("input.pb"), Wire.serialize(input));
    List<String> arguments = new ArrayList<>(List.of(Long.toUnsignedString(-SEED)));
    SPECS.forEach((name, spec) -> arguments.addAll(List.of(name, spec)));
    peer("encode", arguments);
    peer("decode", List.of());

    for (String name : SPECS.keySet()) {
      byte[] message = Codec.parse(SPECS.get(name)).encode(input, -SEED);
      assertArrayEquals(read(folder, name + ".compressed"), message, name);
      NDArray decoded = Codec.decode(manager, message);
      assertArrayEquals(read(folder, name + ".pb"), Wire.serialize(decoded), name);
      assertArrayEquals(ReferenceDecoder.decode(message), decoded.toFloatArray(), name);
    }
  }

  private static byte[] read(Path where, String file) throws IOException {
    return Files.readAllBytes(where.resolve(file));
  }

  private void peer(String command, List<String> arguments) throws Exception {
    ProcessBuilder builder = new ProcessBuilder("tests/codec_peer", command, folder.toString());
    builder.command().addAll(arguments);
    Process process = builder.redirectErrorStream(true).start();
    String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    assertEquals(0, process.waitFor(), output);
  }
}
