package dev.gradwire.internal.model;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.SparseFormat;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.core.Embedding;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.pytorch.engine.PtNDArray;
import ai.djl.pytorch.engine.PtNDManager;
import dev.gradwire.internal.djl.BlockFields;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.Native;
import java.lang.ref.Reference;
import java.util.Collection;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Has DJL's embeddings make sparse gradients, while a run updates them by rows. Call every method
 * but {@link #toLookUpIn} with the step lock held.
 */
public final class SparseLookups {
  /** An Embedding has a setting for that. These came without it. */
  private final Set<Embedding<?>> embeddings = new HashSet<>();

  /** An IdEmbedding has none, and so is given an array whose gather is another. */
  private final Set<Parameter> gathered = ConcurrentHashMap.newKeySet();

  private final Map<NDArray, Gathering> arrays = new IdentityHashMap<>();

  /** Finds the embeddings in a block that have any of these parameters. */
  void add(Block block, Collection<Parameter> parameters) {
    for (Parameter each : block.getDirectParameters().values()) {
      if (block instanceof IdEmbedding && parameters.contains(each)) {
        gathered.add(each);
      } else if (block instanceof Embedding
          && parameters.contains(each)
          && BlockFields.formatOf((Embedding<?>) block) == SparseFormat.DENSE) {
        embeddings.add((Embedding<?>) block);
      }
    }
    block.getChildren().values().forEach(child -> add(child, parameters));
  }

  /** Gives each Embedding the sparse format, or its own, which is what a model's file must have. */
  public void turn(boolean on) {
    embeddings.forEach(
        block -> BlockFields.setFormat(block, on ? SparseFormat.COO : SparseFormat.DENSE));
  }

  /** Returns what a forward pass gets for this replica of a parameter. */
  NDArray toLookUpIn(Parameter parameter, String name, NDArray replica) {
    if (!gathered.contains(parameter)) {
      return replica;
    }
    long handle = Handles.of(name, replica);
    synchronized (arrays) {
      Gathering array = arrays.get(replica);
      if (array == null || array.source != handle || array.isReleased()) {
        arrays
            .entrySet()
            .removeIf(
                each ->
                    each.getValue()
                        .closeIf(each.getKey().isReleased() || each.getKey() == replica));
        array = new Gathering(name, replica);
        NDScope.unregister(array);
        arrays.put(replica, array);
      }
      return array;
    }
  }

  public void close() {
    turn(false);
    embeddings.clear();
    synchronized (arrays) {
      arrays.values().forEach(NDArray::close);
      arrays.clear();
    }
  }

  /** The same tensor as its replica. */
  private static final class Gathering extends PtNDArray {
    final long source;
    private final String parameter;

    Gathering(String parameter, NDArray replica) {
      super((PtNDManager) replica.getManager(), Native.alias(Handles.of(parameter, replica)));
      this.parameter = parameter;
      source = Handles.of(parameter, replica);
    }

    boolean closeIf(boolean isStale) {
      if (isStale) {
        close();
      }
      return isStale;
    }

    @Override
    public NDArray gatherNd(NDArray index) {
      if (index.getShape().dimension() != 2 || index.size(0) != 1) {
        return super.gatherNd(index);
      }
      long rows =
          Native.gatherRows(Native.utf8(parameter), getHandle(), Handles.of(parameter, index));
      Reference.reachabilityFence(index);
      return Handles.wrap(index.getManager(), rows);
    }
  }
}
