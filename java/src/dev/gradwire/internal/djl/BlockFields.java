package dev.gradwire.internal.djl;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.SparseFormat;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Block;
import ai.djl.nn.ParallelBlock;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Embedding;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.recurrent.GRU;
import ai.djl.nn.recurrent.LSTM;
import ai.djl.nn.recurrent.RNN;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.pytorch.engine.PtSymbolBlock;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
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

  /** Whether it only hands each child's outputs to the next. */
  public static boolean isPlainSequence(Block block) {
    return kindOf(block) == SequentialBlock.class
        && !((SequentialBlock) block).isReturnIntermediate();
  }

  /** Whether it has the forward pass of DJL's LSTM, GRU or RNN. */
  public static boolean isRecurrent(Block block) {
    return List.of(LSTM.class, GRU.class, RNN.class).contains(kindOf(block));
  }

  /**
   * Puts the parameters of a recurrent layer in the order that LibTorch takes them in. DJL puts the
   * weights of both directions before their biases, so a bidirectional one with biases cannot run.
   */
  @SuppressWarnings("unchecked")
  public static void orderForLibTorch(Block layer) {
    Map<String, Parameter> parameters =
        new PrivateField(AbstractBlock.class, "parameters").get(layer, Map.class);
    List<String> names = new ArrayList<>(parameters.keySet());
    // A name is like r_0_i2h_WEIGHT, with the direction, l or r, and then the layer.
    names.sort(
        Comparator.comparing((String name) -> Integer.parseInt(name.split("_")[1]))
            .thenComparing(name -> name.charAt(0)));
    names.forEach(name -> parameters.put(name, parameters.remove(name)));
  }

  /** Returns DJL's attention, if this block is that or Gradwire's fused form of it, or null. */
  public static ScaledDotProductAttentionBlock attentionOf(Block block) {
    if (block instanceof dev.gradwire.nn.ScaledDotProductAttentionBlock) {
      Object fused = new PrivateField(block.getClass(), "attention").get(block, Object.class);
      return new PrivateField(fused.getClass(), "stock")
          .get(fused, ScaledDotProductAttentionBlock.class);
    }
    return block instanceof ScaledDotProductAttentionBlock
        ? (ScaledDotProductAttentionBlock) block
        : null;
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
