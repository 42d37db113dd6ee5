package dev.gradwire.examples;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/** Grey images with class labels: the training or the test part of an MNIST-like data set. */
public final class Images {
  /** A part of a data set. */
  public enum Part {
    TRAIN("train"),
    TEST("t10k");

    private final String prefix;

    Part(String prefix) {
      this.prefix = prefix;
    }
  }

  private final IdxFile pixels;
  private final IdxFile labels;

  private Images(Part part, Source source) throws IOException {
    pixels = source.read(part.prefix + "-images-idx3-ubyte", 3);
    labels = source.read(part.prefix + "-labels-idx1-ubyte", 1);
    if (pixels.shape[0] != labels.shape[0]) {
      throw new IOException(
          String.format(
              "the %s files hold %d images but %d labels",
              part.prefix, pixels.shape[0], labels.shape[0]));
    }
  }

  /** Returns the UCI handwritten digits, which come with the project. */
  public static Images digits(Part part) throws IOException {
    return new Images(
        part,
        (name, rank) ->
            IdxFile.read(name, Images.class.getResourceAsStream("/digits/" + name + ".gz"), rank));
  }

  /** Reads IDX files that are named as MNIST's are, gzipped or not. */
  public static Images read(Path folder, Part part) throws IOException {
    if (!Files.isDirectory(folder)) {
      throw new IOException(folder + " is not a folder");
    }
    return new Images(
        part,
        (name, rank) -> {
          // Some unzip programs give the files a dot, as in train-images.idx3-ubyte.
          for (String spelling : List.of(name, name + ".gz", name.replace("-idx", ".idx"))) {
            Path file = folder.resolve(spelling);
            if (Files.isRegularFile(file)) {
              return IdxFile.read(file.toString(), Files.newInputStream(file), rank);
            }
          }
          throw new IOException(folder + " holds neither " + name + " nor " + name + ".gz");
        });
  }

  public int count() {
    return pixels.shape[0];
  }

  /** Returns the height and width of an image. */
  public Shape imageShape() {
    return new Shape(pixels.shape[1], pixels.shape[2]);
  }

  /** Returns one more than the largest label. */
  public int classes() {
    return largest(labels.data) + 1;
  }

  /** Returns the value of the brightest pixel, or 1 if all are black. */
  public int brightest() {
    return Math.max(1, largest(pixels.data));
  }

  /** Returns all the images, as a float array in which the value {@code white} is 1. */
  public NDArray pixels(NDManager manager, int white) {
    return manager.create(toFloats(pixels.data, white), new Shape(count()).addAll(imageShape()));
  }

  /** Returns all the labels, as a float array. */
  public NDArray labels(NDManager manager) {
    return manager.create(toFloats(labels.data, 1));
  }

  private static int largest(byte[] values) {
    int largest = 0;
    for (byte value : values) {
      largest = Math.max(largest, Byte.toUnsignedInt(value));
    }
    return largest;
  }

  private static float[] toFloats(byte[] values, float divisor) {
    float[] floats = new float[values.length];
    for (int i = 0; i < values.length; i++) {
      floats[i] = Byte.toUnsignedInt(values[i]) / divisor;
    }
    return floats;
  }

  private interface Source {
    IdxFile read(String name, int rank) throws IOException;
  }
}
