package dev.gradwire.bench;

import ai.djl.ndarray.NDArray;
import ai.djl.pytorch.engine.PtNDArray;

/** The peers that are written in C++, in peers.cc. They take the handles of arrays. */
final class Peers {
  static {
    Machine.load("libpeers.so");
  }

  private Peers() {}

  static long handle(NDArray array) {
    return ((PtNDArray) array).getHandle();
  }

  /** Returns the handle of an array that lives as long as {@code like}, whose shape it has. */
  static long zerosOnHugePages(NDArray like) {
    long zeros = handle(like.getManager().create(like.getShape()));
    preferHugePages(zeros);
    return zeros;
  }

  static native void topK(long input, long work, long values, long indices);

  static native void qsgd(long input, int levels, long work, long noise, long norms, long result);

  /** {@code variance} is 0 for an optimizer that has none. */
  static native void bareStep(long weight, long mean, long variance);

  private static native void preferHugePages(long untouched);
}
