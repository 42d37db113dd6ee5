package dev.gradwire.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.stream.Stream;

/** A new folder, which is removed with all that it holds. */
final class Scratch implements AutoCloseable {
  final Path path;

  Scratch() throws IOException {
    path = Files.createTempDirectory("gradwire-bench");
  }

  @Override
  public void close() throws IOException {
    try (Stream<Path> files = Files.walk(path)) {
      files.sorted(Comparator.reverseOrder()).forEach(each -> each.toFile().delete());
    }
  }
}
