package dev.gradwire.internal.data;

import ai.djl.translate.TranslateException;
import ai.djl.util.RandomUtils;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectOutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Iterator;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.function.Supplier;

/** Reads, sets and borrows the state of {@code RandomUtils.RANDOM}, which DJL's data code uses. */
public final class JavaRandom {
  /** What {@link Random#setSeed} is specified to mix into its argument. */
  private static final long SCRAMBLE = 0x5DEECE66DL;

  private long state;

  /** Starts a private stream that depends only on these numbers. */
  JavaRandom(long... seeds) {
    for (long seed : seeds) {
      state = new SplittableRandom(state ^ seed).nextLong();
    }
  }

  /** Returns the state. A spare Gaussian number cannot be put back, so it is dropped. */
  public static long capture() {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
      out.writeObject(RandomUtils.RANDOM);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    // Random's serialized form ends: haveNextNextGaussian, nextNextGaussian, seed, an end marker.
    ByteBuffer form = ByteBuffer.wrap(bytes.toByteArray());
    int seedAt = form.limit() - 1 - Long.BYTES;
    long captured = form.getLong(seedAt);
    if (form.get(seedAt - Double.BYTES - 1) != 0) {
      restore(captured);
    }
    return captured;
  }

  public static void restore(long captured) {
    RandomUtils.RANDOM.setSeed(captured ^ SCRAMBLE);
  }

  /** Runs {@code action} with this stream in place of the shared one, which it leaves as it was. */
  <T> T load(Loading<T> action) throws IOException, TranslateException {
    long shared = capture();
    restore(state);
    try {
      return action.run();
    } finally {
      state = capture();
      restore(shared);
    }
  }

  /** The same, for an action that throws no checked exception. */
  <T> T get(Supplier<T> action) {
    return EpochSource.unchecked(() -> load(action::get));
  }

  /** Returns an iterator that draws from this stream. */
  <T> Iterator<T> around(Iterator<T> iterator) {
    return new Iterator<>() {
      @Override
      public boolean hasNext() {
        return get(iterator::hasNext);
      }

      @Override
      public T next() {
        return get(iterator::next);
      }
    };
  }

  /** Something that loads data. */
  public interface Loading<T> {
    T run() throws IOException, TranslateException;
  }
}
