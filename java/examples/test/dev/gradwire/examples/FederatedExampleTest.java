package dev.gradwire.examples;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FederatedExampleTest {
  @TempDir Path folder;

  @Test
  void theGlobalModelLearnsTheDigits() throws IOException {
    String output = run(0, "--schemes", "rolling", "--rounds", "50");
    assertTrue(number(output, "\nrolling +([\\d.]+)") > 70, output);
    assertTrue(Files.readString(folder.resolve("plot.svg")).contains("<polyline"));
  }

  @Test
  void aTransformerBeatsAUnigramModel() throws IOException {
    Path text = Files.createDirectory(folder.resolve("text"));
    Random random = new Random(1);
    List<String> sentences =
        List.of(
            "The cat sat on a mat.",
            "A dog ran to the gate, and barked!",
            "Birds sing in tall trees.");
    Files.writeString(
        text.resolve("a.txt"),
        Stream.generate(() -> sentences.get(random.nextInt(3)))
            .limit(800)
            .collect(Collectors.joining("\r\n")));
    String output = run(0, "--text", text.toString(), "--schemes", "rolling", "--rounds", "20");
    assertTrue(
        number(output, "\nrolling +([\\d.]+)") < number(output, "perplexity is (\\d+\\.\\d)") / 2,
        output);
  }

  @Test
  void namesAFolderWithTooLittleText() {
    assertTrue(run(1, "--text", folder.toString()).contains("holds 0 words"));
  }

  @Test
  void readsUtf8WithOrWithoutItsMarkAndNamesAnyOtherFile() throws IOException {
    Path file = folder.resolve("a.txt");
    for (String mark : List.of("", "\uFEFF")) {
      Files.writeString(file, mark + "déjà vu");
      assertTrue(run(1, "--text", folder.toString()).contains("holds 2 words"));
    }
    for (Charset other : List.of(StandardCharsets.ISO_8859_1, StandardCharsets.UTF_16)) {
      Files.writeString(file, "déjà vu", other);
      assertTrue(run(1, "--text", folder.toString()).contains("a.txt is not UTF-8"));
    }
  }

  private String run(int status, String... args) {
    StringWriter output = new StringWriter();
    PrintWriter writer = new PrintWriter(output, true);
    String[] all =
        Stream.concat(Stream.of(args), Stream.of("--plot", folder.resolve("plot.svg").toString()))
            .toArray(String[]::new);
    assertEquals(
        status,
        FederatedExample.commandLine().setOut(writer).setErr(writer).execute(all),
        output::toString);
    return output.toString();
  }

  private static double number(String output, String pattern) {
    Matcher matcher = Pattern.compile(pattern).matcher(output);
    assertTrue(matcher.find(), output);
    return Double.parseDouble(matcher.group(1));
  }
}
