package dev.gradwire.internal.model;

import ai.djl.Model;
import ai.djl.nn.Block;
import java.io.BufferedOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.CRC32C;
import java.util.zip.CheckedInputStream;
import java.util.zip.CheckedOutputStream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The files that a worker's program has saved its model to since its last step. If that was the end
 * of its training, and the other workers then train on, the files are given the final weights. Call
 * every method with the step lock held.
 */
public final class SavedModels {
  private static final Logger logger = LoggerFactory.getLogger(SavedModels.class);

  private final Model model;
  private final List<Saved> saved = new ArrayList<>();

  public SavedModels(Model model) {
    this.model = model;
  }

  /** Does {@link Block#saveParameters} for {@code Model.save}, and remembers what it wrote. */
  public void write(Block block, DataOutputStream out) throws IOException {
    CheckedOutputStream checked = new CheckedOutputStream(out, new CRC32C());
    int headerBytes = out.size();
    block.saveParameters(new DataOutputStream(checked));
    saved.add(new Saved(headerBytes, checked.getChecksum().getValue()));
  }

  /** Call it before each save. The model knows a save's folder only afterwards. */
  public void noteFolder() {
    saved.stream()
        .filter(each -> each.folder == null)
        .forEach(each -> each.folder = model.getModelPath());
  }

  /** Call it at each step, since what was saved before is then meant to be of its time. */
  public void forget() {
    saved.clear();
  }

  /** Gives the files the model's present weights. */
  public void update() {
    noteFolder();
    for (Saved each : saved) {
      try {
        Path file = each.find();
        replace(file, each.headerBytes);
        logger.info("The other workers trained on, so {} now has the final weights.", file);
      } catch (IOException e) {
        logger.error(
            "The other workers trained on after this one had saved its model, and the file could"
                + " not be given the final weights. Save the model again.",
            e);
      }
    }
    forget();
  }

  private void replace(Path file, int headerBytes) throws IOException {
    Path partial = file.resolveSibling(file.getFileName() + "." + System.nanoTime() + ".partial");
    try {
      try (InputStream old = Files.newInputStream(file);
          DataOutputStream out =
              new DataOutputStream(new BufferedOutputStream(Files.newOutputStream(partial)))) {
        out.write(old.readNBytes(headerBytes));
        model.getBlock().saveParameters(out);
      }
      Files.move(partial, file, StandardCopyOption.ATOMIC_MOVE);
    } finally {
      Files.deleteIfExists(partial);
    }
  }

  /** One call of {@code Model.save}, which keeps the file's name to itself. */
  private static final class Saved {
    final int headerBytes;
    Path folder;

    private final long checksum;
    private final long millis = System.currentTimeMillis();

    Saved(int headerBytes, long checksum) {
      this.headerBytes = headerBytes;
      this.checksum = checksum;
    }

    /** Of several files with these weights, it is the one written nearest to its time. */
    Path find() throws IOException {
      Path best = null;
      try (DirectoryStream<Path> files = Files.newDirectoryStream(folder, "*.params")) {
        for (Path file : files) {
          if ((best == null || distance(file) < distance(best)) && holds(file)) {
            best = file;
          }
        }
      }
      if (best == null) {
        throw new IOException("it is no longer in " + folder);
      }
      return best;
    }

    private long distance(Path file) throws IOException {
      return Math.abs(Files.getLastModifiedTime(file).toMillis() - millis);
    }

    private boolean holds(Path file) throws IOException {
      try (InputStream in = Files.newInputStream(file)) {
        in.readNBytes(headerBytes);
        CheckedInputStream checked = new CheckedInputStream(in, new CRC32C());
        checked.transferTo(OutputStream.nullOutputStream());
        return checked.getChecksum().getValue() == checksum;
      }
    }
  }
}
