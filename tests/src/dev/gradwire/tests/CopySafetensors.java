package dev.gradwire.tests;

import ai.djl.ndarray.NDManager;
import dev.gradwire.Wire;
import java.nio.file.Path;

/** Passes a safetensors file through DJL's arrays and a tensor file, for tests/published_model. */
public final class CopySafetensors {
  private CopySafetensors() {}

  /** Takes the file to read, the tensor file to write, and the safetensors file to write. */
  public static void main(String[] args) {
    try (NDManager manager = NDManager.newBaseManager()) {
      Wire.writeTensorFile(Path.of(args[1]), Wire.readSafetensors(manager, Path.of(args[0])));
      Wire.writeSafetensors(Path.of(args[2]), Wire.readTensorFile(manager, Path.of(args[1])));
    }
  }
}
