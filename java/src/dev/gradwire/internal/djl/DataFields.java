package dev.gradwire.internal.djl;

import ai.djl.ndarray.BaseNDManager;
import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Sampler;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** What DJL's data sets and batches do not expose. */
public final class DataFields {
  private DataFields() {}

  /** Whether all of its ways to get data go through its sampler. */
  public static boolean usesItsSampler(Dataset dataset) {
    return Arrays.stream(dataset.getClass().getMethods())
        .filter(method -> method.getName().equals("getData"))
        .filter(method -> !List.of(method.getParameterTypes()).contains(Sampler.class))
        .allMatch(method -> method.getDeclaringClass() == RandomAccessDataset.class);
  }

  public static Sampler samplerOf(RandomAccessDataset dataset) {
    return new PrivateField(RandomAccessDataset.class, "sampler").get(dataset, Sampler.class);
  }

  public static boolean hasTransforms(RandomAccessDataset dataset) {
    return Stream.of("pipeline", "targetPipeline")
        .map(name -> new PrivateField(RandomAccessDataset.class, name))
        .anyMatch(field -> field.get(dataset, Object.class) != null);
  }

  public static void setProgress(Batch batch, long records) {
    new PrivateField(Batch.class, "progress").set(batch, records);
  }

  /** Returns the live orders behind a part of a {@code randomSplit}, which may be split again. */
  public static List<int[]> ordersOf(Dataset part) {
    List<int[]> orders = new ArrayList<>();
    Dataset each = part;
    while (isPart(each.getClass())) {
      if (each.getClass().getSimpleName().equals("SubDataset")) {
        int[] order = new PrivateField(each.getClass(), "indices").get(each, int[].class);
        if (IntStream.range(0, order.length).anyMatch(place -> order[place] != place)) {
          orders.add(order);
        }
      }
      each = new PrivateField(each.getClass(), "dataset").get(each, Dataset.class);
    }
    return orders;
  }

  /** Has {@code parent} own a manager that lies further below it. */
  public static void adopt(NDManager child, NDManager parent) {
    NDManager maker = child.getParentManager();
    if (isBelow(maker, parent)) {
      String id = new PrivateField(BaseNDManager.class, "uid").get(child, String.class);
      maker.detachInternal(id);
      new PrivateField(BaseNDManager.class, "parent").set(child, parent);
      parent.attachUncappedInternal(id, child);
    }
  }

  private static boolean isPart(Class<?> type) {
    Class<?> outer = type.getEnclosingClass();
    return outer == RandomAccessDataset.class || outer == ArrayDataset.class;
  }

  private static boolean isBelow(NDManager manager, NDManager ancestor) {
    return manager != null
        && (manager.getParentManager() == ancestor
            || isBelow(manager.getParentManager(), ancestor));
  }
}
