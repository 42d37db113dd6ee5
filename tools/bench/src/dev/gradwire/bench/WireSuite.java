package dev.gradwire.bench;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.Wire;
import dev.gradwire.examples.Samples;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** What it costs to turn tensors into bytes and back. */
final class WireSuite {
  /** 64 MiB of float32. */
  private static final Shape SHAPE = new Shape(4096, 4096);

  private WireSuite() {}

  static List<Case> cases() {
    return List.of(
        new Case("wire/roundtrip", WireSuite::roundTrip),
        new Case("wire/checkpoint", CheckpointStall::compare));
  }

  /** Encodes to a finished byte array, and decodes that into a new array. */
  private static List<Comparison> roundTrip() {
    try (NDManager manager = NDManager.newBaseManager(Device.cpu())) {
      NDArray array = manager.randomNormal(SHAPE);
      Consumer<Samples> ours = timed(array, () -> Wire.deserialize(manager, Wire.serialize(array)));
      // DJL's duplicate is LibTorch's clone.
      Consumer<Samples> copy = timed(array, array::duplicate);
      Consumer<Samples> djl =
          timed(array, () -> NDList.decode(manager, new NDList(array).encode()).head());
      return List.of(Comparison.inTurns("copy", ours, copy), Comparison.inTurns("djl", ours, djl));
    }
  }

  /** Times {@code copier}, and then checks and frees what it made. */
  private static Consumer<Samples> timed(NDArray original, Supplier<NDArray> copier) {
    return times -> {
      NDList made = new NDList();
      times.time(() -> made.add(copier.get()));
      try (made) {
        if (!made.head().contentEquals(original)) {
          throw new IllegalStateException("a round trip changed the array");
        }
      }
    };
  }
}
