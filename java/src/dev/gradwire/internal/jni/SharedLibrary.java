package dev.gradwire.internal.jni;

import dev.gradwire.GradwireException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import java.util.UUID;

/**
 * Loads one copy of a native library for any number of class loaders.
 *
 * <p>The JVM gives a path to one loader only, and a second copy would abort the process as it
 * registered its Protobuf messages again. A hard link is a new path to the JVM, and the same
 * library to Linux.
 */
final class SharedLibrary {
  /** A literal is one object in the whole JVM. Every version must use this one. */
  private static final Object LOCK = "dev.gradwire.SharedLibrary";

  private SharedLibrary() {}

  /** Takes a file whose folder is named for its build. */
  static void load(Path library) throws IOException {
    synchronized (LOCK) {
      Path mapped = findMapped(library.getFileName().toString()).orElse(null);
      if (mapped == null) {
        System.load(library.toString());
        return;
      }
      if (!mapped.endsWith(library.getParent().getFileName().resolve(library.getFileName()))) {
        throw new GradwireException(
            "Another build of Gradwire is loaded in this JVM, from "
                + mapped
                + ". Give every class loader the same version, and restart the JVM.");
      }
      Path link = Files.createLink(mapped.resolveSibling(UUID.randomUUID() + ".link"), mapped);
      try {
        System.load(link.toString());
      } finally {
        Files.delete(link);
      }
    }
  }

  private static Optional<Path> findMapped(String name) throws IOException {
    Path maps = Path.of("/proc/self/maps");
    if (!Files.isReadable(maps)) {
      return Optional.empty();
    }
    return new String(Files.readAllBytes(maps), StandardCharsets.UTF_8)
        .lines()
        .filter(line -> line.contains("/" + name))
        .map(line -> Path.of(line.substring(line.indexOf('/'))))
        .findFirst();
  }
}
