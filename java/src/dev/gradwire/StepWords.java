package dev.gradwire;

import ai.djl.ndarray.NDArray;
import java.util.Arrays;

/**
 * A whole step in one reusable array, so that it crosses JNI once.
 *
 * <p>For each parameter: its native id, the bits of its rate, then its weights and its gradients,
 * each as a count followed by that many handles.
 */
final class StepWords {
  private long[] words = new long[64];
  private int length;

  void clear() {
    length = 0;
  }

  void add(int id, double rate, Update update) {
    add(id);
    add(Double.doubleToRawLongBits(rate));
    add(update.name, update.weights);
    add(update.name, update.gradients);
  }

  private void add(String name, NDArray[] arrays) {
    add(arrays.length);
    for (NDArray array : arrays) {
      add(Handles.of(name, array));
    }
  }

  private void add(long word) {
    if (length == words.length) {
      words = Arrays.copyOf(words, 2 * length);
    }
    words[length++] = word;
  }

  void step(long worker, int count) {
    Native.step(worker, count, words, length);
  }
}
