package dev.gradwire.internal.jni;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.Locale;

/** Hands lists of arrays to the native writers of files, and takes them from the readers. */
public enum TensorFiles {
  TENSOR_FILE,
  SAFETENSORS;

  public void write(Path file, NDList arrays) {
    NativeLoader.load();
    byte[][] names = new byte[arrays.size()][];
    long[] handles = new long[arrays.size()];
    // Equal widths keep unnamed arrays in order.
    String unnamed = "arr_%0" + Integer.toString(arrays.size() - 1).length() + "d";
    for (int i = 0; i < handles.length; i++) {
      NDArray array = arrays.get(i);
      String name = array == null ? null : array.getName();
      name = name == null || name.isEmpty() ? String.format(Locale.ROOT, unnamed, i) : name;
      names[i] = Native.utf8(name);
      handles[i] = Handles.of(name, array);
    }
    try {
      Native.writeTensors(Native.utf8(file), this == SAFETENSORS, names, handles);
    } finally {
      Reference.reachabilityFence(arrays);
    }
  }

  public NDList read(NDManager manager, Path file, long[] limits) {
    prepare(manager);
    long tensors = Native.readTensors(Native.utf8(file), this == SAFETENSORS, limits);
    NDList arrays = new NDList();
    try {
      for (byte[] name; (name = Native.firstTensorName(tensors)) != null; ) {
        NDArray array = adopt(manager, Native.takeFirstTensor(tensors));
        array.setName(Native.text(name));
        arrays.add(array);
      }
      return arrays;
    } catch (RuntimeException e) {
      arrays.close();
      throw e;
    } finally {
      Native.destroyTensors(tensors);
    }
  }

  /** Loads the natives, and checks that {@code manager} can take the tensors that they make. */
  public static void prepare(NDManager manager) {
    NativeLoader.load(manager.getEngine());
    if (!manager.isOpen()) {
      throw new IllegalStateException("the NDManager has been closed");
    }
  }

  /** Returns an array on the manager's device, which takes over a new CPU tensor. */
  public static NDArray adopt(NDManager manager, long handle) {
    NDArray array = Handles.wrap(manager, handle);
    if (manager.getDevice().equals(array.getDevice())) {
      return array;
    }
    try (array) {
      return array.toDevice(manager.getDevice(), true);
    }
  }
}
