package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.internal.jni.StringMessages;
import dev.gradwire.internal.jni.TensorFiles;
import dev.gradwire.proto.ElementType;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.Objects;

/**
 * Writes and reads arrays in the formats that Gradwire's C++ core shares: a message for one array,
 * and tensor files and safetensors files for named arrays of any size.
 *
 * <p>DJL's PyTorch engine cannot hold five of the formats' types, so they are read as wider ones
 * with the same values: BFLOAT16 as FLOAT32, INT16 and UINT16 as INT32, and UINT32 and UINT64 as
 * INT64. Strings go in messages only.
 *
 * <p>Input that is damaged, invalid or beyond the {@link ReadLimits}, an array that cannot be
 * stored, and a failure of I/O are each a {@link GradwireException}. Safe for concurrent use.
 */
public final class Wire {
  private Wire() {}

  /**
   * Serializes an array's type, shape and values, under a checksum.
   *
   * @param array a dense array of less than 2 GiB, on any device
   * @return the bytes of a {@link dev.gradwire.proto.Tensor}
   */
  public static byte[] serialize(NDArray array) {
    if (!array.isReleased() && array.getDataType() == DataType.STRING) {
      return StringMessages.serialize(array);
    }
    return serializeTensor(array, ElementType.ELEMENT_TYPE_UNSPECIFIED);
  }

  /**
   * Serializes an array as one of the types that the engine cannot hold. BFLOAT16 rounds to the
   * nearest value, and an integer that does not fit is refused.
   *
   * @param array of the type that {@code storedAs} is read as
   * @param storedAs the message's type
   * @return the bytes of a {@link dev.gradwire.proto.Tensor}
   */
  public static byte[] serialize(NDArray array, DataType storedAs) {
    if (storedAs == DataType.UNKNOWN) {
      throw new IllegalArgumentException("an array cannot be stored as UNKNOWN");
    }
    if (!array.isReleased() && array.getDataType() == storedAs) {
      return serialize(array);
    }
    String name = storedAs == DataType.BOOLEAN ? "BOOL" : storedAs.name();
    return serializeTensor(array, ElementType.valueOf("ELEMENT_TYPE_" + name));
  }

  /**
   * Verifies a message, and makes a new array of it.
   *
   * @param manager owns the array, and gives its device
   * @param message the bytes of a {@link dev.gradwire.proto.Tensor}
   * @return the array, which shares nothing with {@code message}
   */
  public static NDArray deserialize(NDManager manager, byte[] message) {
    return deserialize(manager, message, ReadLimits.defaults());
  }

  /**
   * Verifies a message and makes a new array of it, within limits of the caller's.
   *
   * @param manager owns the array, and gives its device
   * @param message the bytes of a {@link dev.gradwire.proto.Tensor}
   * @param limits what to accept
   * @return the array, which shares nothing with {@code message}
   */
  public static NDArray deserialize(NDManager manager, byte[] message, ReadLimits limits) {
    Objects.requireNonNull(message, "message");
    TensorFiles.prepare(manager);
    long handle = Native.deserialize(message, limits.toWords());
    return handle == Handles.NO_TENSOR
        ? StringMessages.deserialize(manager, message, limits::allowsMessageOf)
        : TensorFiles.adopt(manager, handle);
  }

  /**
   * Writes a tensor file, in which a checksum covers every byte.
   *
   * @param file the file, which is replaced only once the new one is whole
   * @param arrays with different names; one with none is named for its index, as {@code arr_0}
   */
  public static void writeTensorFile(Path file, NDList arrays) {
    TensorFiles.TENSOR_FILE.write(file, arrays);
  }

  /**
   * Reads and verifies a tensor file.
   *
   * @param manager owns the arrays, and gives their device
   * @param file the file
   * @return the named arrays, in the order of their names
   */
  public static NDList readTensorFile(NDManager manager, Path file) {
    return readTensorFile(manager, file, ReadLimits.defaults());
  }

  /**
   * Reads and verifies a tensor file, within limits of the caller's.
   *
   * @param manager owns the arrays, and gives their device
   * @param file the file
   * @param limits what to accept
   * @return the named arrays, in the order of their names
   */
  public static NDList readTensorFile(NDManager manager, Path file, ReadLimits limits) {
    return TensorFiles.TENSOR_FILE.read(manager, file, limits.toWords());
  }

  /**
   * Writes a safetensors file, for PyTorch or Hugging Face.
   *
   * @param file the file, which is replaced only once the new one is whole
   * @param arrays with different names; one with none is named for its index, as {@code arr_0}
   */
  public static void writeSafetensors(Path file, NDList arrays) {
    TensorFiles.SAFETENSORS.write(file, arrays);
  }

  /**
   * Reads a safetensors file. The format has no checksum, so a changed value goes unnoticed.
   *
   * @param manager owns the arrays, and gives their device
   * @param file the file
   * @return the named arrays, in the order of their names
   */
  public static NDList readSafetensors(NDManager manager, Path file) {
    return readSafetensors(manager, file, ReadLimits.defaults());
  }

  /**
   * Reads a safetensors file, within limits of the caller's.
   *
   * @param manager owns the arrays, and gives their device
   * @param file the file
   * @param limits what to accept
   * @return the named arrays, in the order of their names
   */
  public static NDList readSafetensors(NDManager manager, Path file, ReadLimits limits) {
    return TensorFiles.SAFETENSORS.read(manager, file, limits.toWords());
  }

  private static byte[] serializeTensor(NDArray array, ElementType storedAs) {
    long handle = Handles.of(Objects.toString(array.getName(), "unnamed"), array);
    NativeLoader.load(array.getManager().getEngine());
    try {
      return Native.serialize(handle, storedAs.getNumber());
    } finally {
      Reference.reachabilityFence(array);
    }
  }
}
