package dev.gradwire.internal.jni;

import dev.gradwire.GradwireException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.UUID;

/**
 * Unpacks the native libraries from their jar into a folder named for their hash.
 *
 * <p>Each file appears by an atomic rename, so JVMs that start together need no lock, and none ever
 * loads half a library. A file that has since been removed or cut short is unpacked again.
 */
final class NativeFiles {
  private static final String RESOURCES = "/dev/gradwire/natives/linux-x86_64/";

  private NativeFiles() {}

  /** Returns the path of the JNI library, with the libraries that it needs beside it. */
  static Path unpack(Path cache) throws IOException {
    String[] index;
    try (InputStream in = open("index")) {
      index = new String(in.readAllBytes(), StandardCharsets.UTF_8).split("\n");
    }
    Path folder = Files.createDirectories(cache.resolve(index[0]));
    for (int i = 1; i < index.length; i++) {
      String[] sizeAndName = index[i].split(" ", 2);
      Path file = folder.resolve(sizeAndName[1]);
      if (!Files.isRegularFile(file) || Files.size(file) != Long.parseLong(sizeAndName[0])) {
        copy(sizeAndName[1], file);
      }
    }
    return folder.resolve("libgradwire_jni.so");
  }

  private static void copy(String name, Path file) throws IOException {
    Path partial = file.resolveSibling(UUID.randomUUID() + ".partial");
    try {
      try (InputStream in = open(name);
          FileChannel out =
              FileChannel.open(partial, StandardOpenOption.CREATE_NEW, StandardOpenOption.WRITE)) {
        in.transferTo(Channels.newOutputStream(out));
        out.force(true);
      }
      Files.move(partial, file, StandardCopyOption.ATOMIC_MOVE);
    } finally {
      Files.deleteIfExists(partial);
    }
  }

  private static InputStream open(String name) {
    InputStream in = NativeFiles.class.getResourceAsStream(RESOURCES + name);
    if (in == null) {
      throw new GradwireException(
          "Gradwire's native libraries are not on the class path (it lacks "
              + RESOURCES
              + name
              + "). Add the dependency dev.gradwire:gradwire with the classifier linux-x86_64.");
    }
    return in;
  }
}
