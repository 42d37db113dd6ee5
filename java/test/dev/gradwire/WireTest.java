package dev.gradwire;

import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.ndarray.types.SparseFormat;
import dev.gradwire.proto.ElementType;
import dev.gradwire.proto.Tensor;
import dev.gradwire.shaded.protobuf.ByteString;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import java.util.zip.CRC32C;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

/** The Java face of the formats. The bytes themselves are held to samples under tests/. */
class WireTest {
  private final NDManager manager = NDManager.newBaseManager();
  @TempDir Path folder;

  @AfterEach
  void close() {
    manager.close();
  }

  @Test
  void keepsTheValuesOfAStridedArrayThatRequiresGradients() {
    NDArray weight = manager.randomNormal(new Shape(700, 500));
    weight.setRequiresGradient(true);
    NDArray copy = Wire.deserialize(manager, Wire.serialize(weight.transpose()));
    assertTrue(copy.contentEquals(weight.transpose()));
    assertFalse(copy.hasGradient());
    assertSame(manager, copy.getManager());
  }

  @Test
  void keepsUnnamedArraysInOrder() {
    NDList arrays = new NDList();
    IntStream.range(0, 120).forEach(i -> arrays.add(manager.create(i)));
    Path file = folder.resolve("arrays.gwt");
    Wire.writeTensorFile(file, arrays);
    NDList read = Wire.readTensorFile(manager, file);
    assertEquals(arrays, read);
    assertEquals("arr_007", read.get(7).getName());

    Wire.writeTensorFile(file, new NDList());
    assertEquals(new NDList(), Wire.readTensorFile(manager, file));
  }

  @Test
  void aRefusedWriteLeavesTheOldFileAndNoOther() throws IOException {
    Path file = folder.resolve("weights");
    Wire.writeSafetensors(file, new NDList(named("w", manager.create(1f))));
    NDList twins = new NDList(named("w", manager.create(2f)), named("w", manager.create(3f)));
    NDList sparse = new NDList(named("s", manager.eye(2).toSparse(SparseFormat.COO)));
    NDList strings = new NDList(manager.create("text"));

    assertFails("\"w\": two arrays have this name", () -> Wire.writeSafetensors(file, twins));
    assertFails("\"s\": only dense", () -> Wire.writeSafetensors(file, sparse));
    assertFails("holds strings", () -> Wire.writeSafetensors(file, strings));
    assertEquals(1f, Wire.readSafetensors(manager, file).get("w").getFloat());
    try (Stream<Path> files = Files.list(folder)) {
      assertEquals(1, files.count());
    }
  }

  @Test
  void writesThroughALink() throws IOException {
    Path file = Files.createFile(folder.resolve("file"));
    Path link = Files.createSymbolicLink(folder.resolve("link"), file);
    Wire.writeTensorFile(link, new NDList(manager.create(5)));
    assertEquals(5, Wire.readTensorFile(manager, file).head().getInt());
  }

  @Test
  @Timeout(60)
  void streamsThroughAPipe() throws Exception {
    Path pipe = folder.resolve("pipe");
    assertEquals(0, new ProcessBuilder("mkfifo", pipe.toString()).start().waitFor());
    NDList arrays = new NDList(manager.randomNormal(new Shape(3, 400_000)));
    Future<Void> writer = CompletableFuture.runAsync(() -> Wire.writeTensorFile(pipe, arrays));
    assertEquals(arrays, Wire.readTensorFile(manager, pipe));
    writer.get();
  }

  @Test
  void errorsNameTheFileAndTheCause() throws IOException {
    Path file = folder.resolve("weights");
    assertFails(file + ": No such file", () -> Wire.readTensorFile(manager, file));
    assertFails("No such file", () -> Wire.writeTensorFile(file.resolve("x"), new NDList()));
    assertFails("Is a directory", () -> Wire.writeTensorFile(folder, new NDList()));

    Wire.writeTensorFile(file, new NDList(manager.arange(100f)));
    assertFails(file + ": this is not a safetensors", () -> Wire.readSafetensors(manager, file));
    byte[] bytes = Files.readAllBytes(file);
    bytes[200] ^= 1;
    Files.write(file, bytes);
    assertFails(file + ": the tensor file is damaged", () -> Wire.readTensorFile(manager, file));
  }

  @Test
  void keepsToEachLimit() {
    Path file = folder.resolve("weights");
    Wire.writeSafetensors(file, new NDList(manager.create(1f), manager.create(2f)));
    ReadLimits exact = ReadLimits.defaults().withMaxBytes(8).withMaxTensors(2);
    assertEquals(2, Wire.readSafetensors(manager, file, exact).size());
    assertFails("max_bytes", () -> Wire.readSafetensors(manager, file, exact.withMaxBytes(7)));
    assertFails("max_tensors", () -> Wire.readSafetensors(manager, file, exact.withMaxTensors(1)));
    assertFails(
        "max_header", () -> Wire.readSafetensors(manager, file, exact.withMaxHeaderBytes(9)));
    for (NDArray array : List.of(manager.arange(3f), manager.create("large"))) {
      assertFails("max_bytes", () -> Wire.deserialize(manager, Wire.serialize(array), exact));
    }
    assertRefused(IllegalArgumentException.class, "negative", () -> exact.withMaxBytes(-1));
  }

  @Test
  void narrowsOnlyWhatFits() {
    byte[] rounded = Wire.serialize(manager.create(1.005f), DataType.BFLOAT16);
    assertEquals(1.0078125f, Wire.deserialize(manager, rounded).getFloat());
    assertFails("fit in int16", () -> Wire.serialize(manager.create(40_000), DataType.INT16));
    assertFails("fit in uint32", () -> Wire.serialize(manager.create(-1L), DataType.UINT32));
    assertFails("fit in uint64", () -> Wire.serialize(manager.create(-1L), DataType.UINT64));
    assertFails("must be int32", () -> Wire.serialize(manager.create(1f), DataType.UINT16));
    byte[] huge = sealed(ElementType.ELEMENT_TYPE_UINT64, 1, 0, 0, 0, 0, 0, 0, 0, 0x80);
    assertFails("does not fit in int64", () -> Wire.deserialize(manager, huge));
  }

  @Test
  void findsEveryFlippedBitAndTruncationOfAMessage() {
    for (NDArray array : List.of(manager.arange(3f), manager.create(new String[] {"a", "bc"}))) {
      byte[] good = Wire.serialize(array);
      for (int bit = 0; bit < 8 * good.length; bit++) {
        byte[] bad = good.clone();
        bad[bit / 8] ^= (byte) (1 << bit % 8);
        assertThrows(GradwireException.class, () -> Wire.deserialize(manager, bad));
        byte[] cut = Arrays.copyOf(good, bit / 8);
        assertThrows(GradwireException.class, () -> Wire.deserialize(manager, cut));
      }
    }
  }

  @Test
  void namesEachLieOfAStringMessage() {
    assertStringsFail("longer than the rest", 1, 0xFF, 0xFF, 0xFF, 0x7F);
    assertStringsFail("longer than the rest", 1, 0xFF, 0xFF, 0xFF, 0xFF);
    assertStringsFail("not the 1099511627776 strings", 1L << 40, 0, 0, 0, 0);
    assertStringsFail("not the 1 strings", 1, 0, 0, 0, 0, 0);
    assertStringsFail("not UTF-8", 1, 1, 0, 0, 0, 0xFF);
    assertStringsFail("negative", -1);
    assertFails("surrogate", () -> Wire.serialize(manager.create("" + Character.MIN_SURROGATE)));
  }

  @Test
  void refusesWhatHasBeenClosed() {
    NDManager closed = manager.newSubManager();
    NDArray array = closed.create(1f);
    byte[] message = Wire.serialize(array);
    closed.close();
    assertRefused(IllegalStateException.class, "closed", () -> Wire.serialize(array));
    assertRefused(IllegalStateException.class, "closed", () -> Wire.deserialize(closed, message));
    assertThrows(NullPointerException.class, () -> Wire.deserialize(manager, null));
  }

  private void assertStringsFail(String text, long size, int... data) {
    byte[] message = sealed(ElementType.ELEMENT_TYPE_STRING, size, data);
    assertFails(text, () -> Wire.deserialize(manager, message));
  }

  private static void assertFails(String text, Executable action) {
    assertRefused(GradwireException.class, text, action);
  }

  private static NDArray named(String name, NDArray array) {
    array.setName(name);
    return array;
  }

  /** A message of one dimension, with the right checksum. */
  private static byte[] sealed(ElementType type, long size, int... data) {
    ByteBuffer covered = ByteBuffer.allocate(24 + data.length).order(ByteOrder.LITTLE_ENDIAN);
    covered.putLong(type.getNumber()).putLong(1).putLong(size);
    Arrays.stream(data).forEach(each -> covered.put((byte) each));
    CRC32C crc = new CRC32C();
    crc.update(covered.array());
    return Tensor.newBuilder()
        .setType(type)
        .addShape(size)
        .setCrc32C((int) crc.getValue())
        .setData(ByteString.copyFrom(covered.array(), 24, data.length))
        .build()
        .toByteArray();
  }
}
