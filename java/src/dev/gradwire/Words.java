package dev.gradwire;

import ai.djl.ndarray.NDArray;
import java.util.Arrays;

/** A reusable list of numbers and handles, which crosses JNI as one array. */
final class Words {
  long[] array = new long[64];
  int length;

  void clear() {
    length = 0;
  }

  void add(long word) {
    if (length == array.length) {
      array = Arrays.copyOf(array, 2 * length);
    }
    array[length++] = word;
  }

  void addAll(Words other) {
    for (int i = 0; i < other.length; i++) {
      add(other.array[i]);
    }
  }

  /** Adds the number of arrays, and then their handles. */
  void addCounted(String name, NDArray[] arrays) {
    add(arrays.length);
    addHandles(name, arrays);
  }

  void addHandles(String name, NDArray[] arrays) {
    for (NDArray each : arrays) {
      add(Handles.of(name, each));
    }
  }
}
