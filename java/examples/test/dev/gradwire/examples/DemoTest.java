package dev.gradwire.examples;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.zip.GZIPOutputStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class DemoTest {
  private static final String IMAGES = "train-images-idx3-ubyte";

  @TempDir Path folder;
  private final StringWriter output = new StringWriter();

  @BeforeEach
  void writeSmallDataSet() throws IOException {
    Files.write(folder.resolve(IMAGES), idx(24, 6, 2, 2));
    Files.write(folder.resolve("train-labels.idx1-ubyte"), idx(6, 6));
    Files.write(folder.resolve("t10k-labels-idx1-ubyte"), idx(3, 3));
    Path gzipped = folder.resolve("t10k-images-idx3-ubyte.gz");
    try (OutputStream out = new GZIPOutputStream(Files.newOutputStream(gzipped))) {
      out.write(idx(12, 3, 2, 2));
    }
  }

  @Test
  void bothRunsLearnTheDigits() {
    assertEquals(0, run("--model", "mlp", "--epochs", "3"));
    assertTrue(accuracy("stock DJL") > 90, output.toString());
    assertEquals(accuracy("stock DJL"), accuracy("Gradwire"), 1.5, output.toString());
  }

  @Test
  void readsPlainAndGzippedFiles() {
    assertEquals(0, run("--data", folder.toString(), "--epochs", "1"), output.toString());
    assertTrue(output.toString().contains("6 images in batches of 32, and 3 to test"));
  }

  @Test
  void namesMissingFile() throws IOException {
    Files.delete(folder.resolve(IMAGES));
    assertRefused("holds neither " + IMAGES);
  }

  @Test
  void namesTruncatedFile() throws IOException {
    Files.write(folder.resolve(IMAGES), idx(23, 6, 2, 2));
    assertRefused(IMAGES + " is cut short");
  }

  @Test
  void namesFileOfAnotherKind() throws IOException {
    Files.writeString(folder.resolve(IMAGES), "<html>Not found</html>");
    assertRefused(IMAGES + " is not an IDX file");
  }

  @Test
  void refusesHugeShapeBeforeReading() throws IOException {
    Files.write(folder.resolve(IMAGES), idx(0, Integer.MAX_VALUE, -1, 28));
    assertRefused("must hold from 1 to");
  }

  @Test
  void refusesCountsThatDiffer() throws IOException {
    Files.write(folder.resolve(IMAGES), idx(20, 5, 2, 2));
    assertRefused("5 images but 6 labels");
  }

  @Test
  void refusesSizesThatDiffer() throws IOException {
    Files.write(folder.resolve(IMAGES), idx(36, 6, 3, 2));
    assertRefused("(3, 2) but the test images are (2, 2)");
  }

  private void assertRefused(String message) {
    assertEquals(1, run("--data", folder.toString()));
    assertTrue(output.toString().contains(message), output.toString());
  }

  private int run(String... args) {
    PrintWriter writer = new PrintWriter(output, true);
    return Demo.commandLine().setOut(writer).setErr(writer).execute(args);
  }

  private double accuracy(String run) {
    Matcher row = Pattern.compile("(?m)^" + run + " +([0-9.]+)%").matcher(output.toString());
    assertTrue(row.find(), output.toString());
    return Double.parseDouble(row.group(1));
  }

  private static byte[] idx(int bytes, int... shape) {
    ByteBuffer file =
        ByteBuffer.allocate(4 + 4 * shape.length + bytes).putInt(0x800 + shape.length);
    for (int size : shape) {
      file.putInt(size);
    }
    for (int i = 0; i < bytes; i++) {
      file.put((byte) (i % 3));
    }
    return file.array();
  }
}
