package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.DataType;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.NamedHandles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import java.util.List;

/**
 * Operations on arrays of DJL's PyTorch engine, run by the native core.
 *
 * <p>Results are new arrays in the manager of the first input. In an {@code NDList} of gradients a
 * null is an absent one, and errors call an array by its name, or else its index. Whatever cannot
 * be done is a {@link GradwireException}, and changes nothing. Safe for concurrent use, while no
 * other thread writes or closes the same arrays.
 */
public final class TensorOps {
  private TensorOps() {}

  /**
   * Cuts an array into exactly {@code parts} parts, the longer first, whose lengths differ by at
   * most 1.
   *
   * @param array the array
   * @param parts the number of parts, of which some are empty if there are too few elements
   * @param dimension where to cut; a negative one counts from the last
   * @return the parts
   */
  public static NDList split(NDArray array, int parts, int dimension) {
    long[] handles = Native.split(handleOf(array), parts, dimension);
    return Handles.wrap(array.getManager(), handles);
  }

  /**
   * Cuts an array into pieces of {@code rows} rows, of which the last may be short.
   *
   * @param array the array
   * @param rows at least 1
   * @return the pieces
   */
  public static NDList shard(NDArray array, long rows) {
    long[] handles = Native.shard(handleOf(array), rows);
    return Handles.wrap(array.getManager(), handles);
  }

  /**
   * Joins parts that agree in type and in every other dimension. It undoes {@link #split}.
   *
   * @param parts the parts
   * @param dimension where to join them
   * @return the whole
   */
  public static NDArray merge(NDList parts, int dimension) {
    NativeLoader.load();
    long merged = Native.merge(Handles.of("parts", parts.toArray(new NDArray[0])), dimension);
    return Handles.wrap(parts.head().getManager(), merged);
  }

  /**
   * Returns the 2-norm of all the elements together, summed in double.
   *
   * @param arrays floating arrays
   * @return the norm
   */
  public static double norm(NDList arrays) {
    NativeLoader.load();
    return Native.norm(NamedHandles.of(arrays));
  }

  /**
   * Multiplies the arrays, in place, by {@code min(1, maxNorm / (norm + 1e-6))}.
   *
   * @param gradients finite floating arrays
   * @param maxNorm above 0
   * @return the norm that they had
   */
  public static double clipByGlobalNorm(NDList gradients, double maxNorm) {
    return clip(gradients, maxNorm, false);
  }

  /**
   * Does as {@link #clipByGlobalNorm} for each array alone.
   *
   * @param gradients finite floating arrays
   * @param maxNorm above 0
   * @return the norm that they had together
   */
  public static double clipEachByNorm(NDList gradients, double maxNorm) {
    return clip(gradients, maxNorm, true);
  }

  /**
   * Rounds a floating array to a narrower type. Float16 saturates, and is never infinite.
   *
   * @param array the array
   * @param type {@code FLOAT16}, {@code FLOAT32} or {@code BFLOAT16}. DJL has no arrays of the
   *     last, so its values come in a float32 array.
   * @return the rounded copy
   */
  public static NDArray reducePrecision(NDArray array, DataType type) {
    if (!List.of(DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT32).contains(type)) {
      throw new GradwireException(
          "precision can be reduced to float16, bfloat16 or float32, but not to " + type);
    }
    long reduced =
        Native.reducePrecision(
            handleOf(array), Byte.SIZE * type.getNumOfBytes(), type == DataType.BFLOAT16);
    NDArray result = Handles.wrap(array.getManager(), reduced);
    result.setName(array.getName());
    return result;
  }

  private static double clip(NDList gradients, double maxNorm, boolean eachAlone) {
    NativeLoader.load();
    return Native.clip(NamedHandles.of(gradients), maxNorm, eachAlone);
  }

  private static long handleOf(NDArray array) {
    NativeLoader.load();
    return Handles.of("array", array);
  }
}
