package dev.gradwire.tests;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.Wire;
import dev.gradwire.proto.ElementType;
import dev.gradwire.proto.Tensor;
import dev.gradwire.proto.TensorChunk;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Holds Java, a C++ program, DJL's own reader and the stored samples to one another. */
class WireFormatsTest {
  private static final Path SAMPLES = Path.of("tests/samples");

  /** The samples that DJL's engine cannot hold. */
  private static final Map<String, DataType> WIDENED =
      Map.of(
          "bfloat16", DataType.BFLOAT16,
          "int16", DataType.INT16,
          "uint16", DataType.UINT16,
          "uint32", DataType.UINT32,
          "uint64", DataType.UINT64);

  private final NDManager manager = NDManager.newBaseManager();
  private final Map<String, NDArray> samples = samples();
  @TempDir Path folder;

  @AfterEach
  void close() {
    manager.close();
  }

  @Test
  void javaReadsTheStoredSamples() throws IOException {
    assertHoldsTheSamples(SAMPLES);
  }

  @Test
  void javaReadsWhatCppWrites() throws Exception {
    peer("write");
    assertHoldsTheSamples(folder);
  }

  @Test
  void javaWritesTheStoredSamplesAndCppReadsThem() throws Exception {
    NDList held = new NDList();
    Set<String> expected = new TreeSet<>();
    for (String name : samples.keySet()) {
      NDArray array = samples.get(name);
      DataType storedAs = WIDENED.getOrDefault(name, array.getDataType());
      Files.write(folder.resolve(name + ".pb"), Wire.serialize(array, storedAs));
      expected.add(name + ".pb: 1 of 1");
      if (!WIDENED.containsKey(name)) {
        held.add(array);
      }
    }
    Wire.writeTensorFile(folder.resolve("djl_types.gwt"), held);
    Wire.writeSafetensors(folder.resolve("djl_types.safetensors"), held);
    expected.addAll(List.of("djl_types.gwt: 12 of 12", "djl_types.safetensors: 12 of 12"));

    assertEquals(List.copyOf(expected), peer("read"));
    for (String line : expected) {
      String file = line.substring(0, line.indexOf(':'));
      assertArrayEquals(stored(file), Files.readAllBytes(folder.resolve(file)), file);
    }
  }

  @Test
  void stringsMatchTheirStoredSample() throws IOException {
    String[] words = {"", "wire", "größe", Character.toString(0x1F9EE)};
    assertArrayEquals(stored("string.pb"), Wire.serialize(manager.create(words, new Shape(2, 2))));
    NDArray read = Wire.deserialize(manager, stored("string.pb"));
    assertArrayEquals(words, read.toStringArray());
    assertEquals(new Shape(2, 2), read.getShape());
  }

  @Test
  void theGeneratedClassesReadWhatCppWrites() throws Exception {
    peer("write");
    Tensor message = Tensor.parseFrom(Files.readAllBytes(folder.resolve("int8.pb")));
    assertEquals(ElementType.ELEMENT_TYPE_INT8, message.getType());
    assertEquals(List.of(3L), message.getShapeList());
    assertArrayEquals(new byte[] {-128, 1, 127}, message.getData().toByteArray());

    ByteBuffer file = ByteBuffer.wrap(Files.readAllBytes(folder.resolve("all_types.gwt")));
    file.order(ByteOrder.LITTLE_ENDIAN).position(16);
    List<String> names = new ArrayList<>();
    while (file.hasRemaining()) {
      byte[] payload = new byte[file.getInt()];
      file.get(payload).getInt();
      TensorChunk chunk = TensorChunk.parseFrom(payload);
      if (chunk.hasStart()) {
        names.add(chunk.getStart().getName());
      }
    }
    assertEquals(List.copyOf(samples.keySet()), names);
  }

  @Test
  void safetensorsPassBothWaysWithDjl() throws IOException {
    NDList arrays = new NDList(samples.values());
    arrays.remove("complex64"); // DJL has no safetensors name for it.
    Path file = folder.resolve("model.safetensors");

    Wire.writeSafetensors(file, arrays);
    assertSameArrays(arrays, NDList.decode(manager, Files.readAllBytes(file)));
    Files.write(file, arrays.encode(NDList.Encoding.SAFETENSORS));
    assertSameArrays(arrays, Wire.readSafetensors(manager, file));
  }

  private void assertHoldsTheSamples(Path where) throws IOException {
    for (String name : samples.keySet()) {
      byte[] message = Files.readAllBytes(where.resolve(name + ".pb"));
      assertSameBits(samples.get(name), Wire.deserialize(manager, message));
    }
    NDList all = new NDList(samples.values());
    assertSameArrays(all, Wire.readTensorFile(manager, where.resolve("all_types.gwt")));
    assertSameArrays(all, Wire.readSafetensors(manager, where.resolve("all_types.safetensors")));
  }

  private static void assertSameArrays(NDList expected, NDList actual) {
    assertEquals(expected.size(), actual.size());
    expected.forEach(array -> assertSameBits(array, actual.get(array.getName())));
  }

  private static void assertSameBits(NDArray expected, NDArray actual) {
    assertEquals(expected.getDataType(), actual.getDataType(), expected.getName());
    assertEquals(expected.getShape(), actual.getShape(), expected.getName());
    assertArrayEquals(expected.toByteArray(), actual.toByteArray(), expected.getName());
  }

  private static byte[] stored(String file) throws IOException {
    return Files.readAllBytes(SAMPLES.resolve(file));
  }

  private List<String> peer(String command) throws Exception {
    Process process =
        new ProcessBuilder("tests/wire_peer", command, folder.toString())
            .redirectErrorStream(true)
            .start();
    String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    assertEquals(0, process.waitFor(), output);
    return output.lines().collect(Collectors.toList());
  }

  private Map<String, NDArray> samples() {
    Map<String, NDArray> all = new TreeMap<>();
    NDArray floats = manager.create(new float[] {0, 1, -2, 0.5f, 3, -4}, new Shape(2, 3));
    all.put("float32", floats);
    all.put("float64", floats.toType(DataType.FLOAT64, true));
    all.put("float16", floats.toType(DataType.FLOAT16, true));
    all.put("bfloat16", floats.duplicate());
    all.put("int8", manager.create(new byte[] {Byte.MIN_VALUE, 1, Byte.MAX_VALUE}));
    all.put("int16", manager.create(new int[] {Short.MIN_VALUE, 1, Short.MAX_VALUE}));
    all.put("int32", manager.create(new int[] {Integer.MIN_VALUE, 1, Integer.MAX_VALUE}));
    all.put("int64", manager.create(new long[] {Long.MIN_VALUE, 1, Long.MAX_VALUE}));
    all.put("uint8", manager.create(new int[] {0, 1, 0xFF}).toType(DataType.UINT8, true));
    all.put("uint16", manager.create(new int[] {0, 1, 0xFFFF}));
    all.put("uint32", manager.create(new long[] {0, 1, 0xFFFFFFFFL}));
    all.put("uint64", manager.create(new long[] {0, 1, Long.MAX_VALUE}));
    all.put("bool", manager.create(new boolean[] {true, false, true}));
    all.put("complex64", floats.reshape(3, 2).complex());
    all.put("scalar", manager.create(2.5f));
    all.put("empty", manager.zeros(new Shape(2, 0, 3)));
    ByteBuffer bits = manager.allocateDirect(16);
    bits.asIntBuffer().put(new int[] {0x7F800001, 0xFFC12345, 0x7F800000, 0x80000000});
    all.put("nan", manager.create(bits, new Shape(4), DataType.FLOAT32));
    all.forEach((name, array) -> array.setName(name));
    return all;
  }
}
