package dev.gradwire.internal.djl;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.SparseFormat;
import ai.djl.nn.Block;
import ai.djl.nn.ParallelBlock;
import ai.djl.nn.core.Embedding;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.pytorch.engine.PtSymbolBlock;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;

/** What DJL's blocks do not tell of themselves. */
public final class BlockFields {
  private BlockFields() {}

  /** Returns the class whose forward pass this block has. */
  public static Class<?> kindOf(Block block) {
    Class<?> kind = block.getClass();
    while (kind != Object.class
        && Arrays.stream(kind.getDeclaredMethods())
            .noneMatch(each -> each.getName().equals("forwardInternal"))) {
      kind = kind.getSuperclass();
    }
    return kind;
  }

  public static int axisOf(BatchNorm block) {
    return new PrivateField(BatchNorm.class, "axis").get(block, Integer.class);
  }

  public static int headsOf(ScaledDotProductAttentionBlock block) {
    return new PrivateField(ScaledDotProductAttentionBlock.class, "headCount")
        .get(block, Integer.class);
  }

  public static SparseFormat formatOf(Embedding<?> block) {
    return new PrivateField(Embedding.class, "sparseFormat").get(block, SparseFormat.class);
  }

  public static void setFormat(Embedding<?> block, SparseFormat format) {
    new PrivateField(Embedding.class, "sparseFormat").set(block, format);
  }

  /** Returns what combines the outputs of its branches. */
  @SuppressWarnings("unchecked")
  public static Function<List<NDList>, NDList> functionOf(ParallelBlock block) {
    return new PrivateField(ParallelBlock.class, "function").get(block, Function.class);
  }

  /** Returns null once the module has been closed. */
  public static NDManager managerOf(PtSymbolBlock block) {
    return new PrivateField(PtSymbolBlock.class, "manager").get(block, NDManager.class);
  }
}
