package dev.gradwire.internal.jni;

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

  /** Adds the number of its bytes in UTF-8, and then each. */
  void addText(String text) {
    byte[] bytes = Native.utf8(text);
    add(bytes.length);
    for (byte each : bytes) {
      add(each);
    }
  }

  /** Adds the number of arrays, and then their handles. */
  void addCounted(String name, NDArray[] arrays) {
    add(arrays.length);
    for (NDArray each : arrays) {
      add(Handles.of(name, each));
    }
  }
}
