package dev.gradwire;

import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import com.google.protobuf.ByteString;
import dev.gradwire.proto.RunReport;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.stream.IntStream;

/**
 * Makes {@code RandomAccessDataset.randomSplit}, which has no seed, give one split in a whole run.
 *
 * <p>The parts of a split share one array with the order of the records. A resumed run gets that of
 * the first, and a worker that of the lowest rank, so the validation part changes along with the
 * training part. Call every method with the step lock held.
 */
final class Splits {
  private final Options options;
  private final Map<String, ByteString> known = new HashMap<>();
  private final Set<Integer> aligned = new HashSet<>();
  private BiConsumer<String, byte[]> attach;

  /** How many data sets the other workers had agreed on before this one joined them. */
  private int missed;

  Splits(Options options) {
    this.options = options;
  }

  /** Takes what a trainer has started from, and what puts bytes into its checkpoints. */
  void start(RunReport report, BiConsumer<String, byte[]> attacher) {
    attach = attacher;
    missed = report.getJoinedLate() ? report.getRun().getDataCount() : 0;
    known.putAll(report.getAttachedMap());
    known.forEach((name, order) -> attach.accept(name, order.toByteArray()));
  }

  /** Call it before reading the run's data set of this number. */
  void align(int number, Dataset dataset, Collectives workers) {
    if (attach == null || !aligned.add(number)) {
      return;
    }
    List<int[]> orders = ordersOf(dataset);
    for (int depth = 0; depth < orders.size(); depth++) {
      int[] order = orders.get(depth);
      String name = "split " + number + "." + depth;
      ByteString saved = known.get(name);
      if (saved != null && saved.size() == Integer.BYTES * (long) order.length) {
        saved.asReadOnlyByteBuffer().asIntBuffer().get(order);
      } else if (options.inCluster() && number >= missed) {
        workers.takeFirst("agreeing on a split", order, options.cluster.getWorldSize());
      }
      if (options.saves()) {
        ByteBuffer bytes = ByteBuffer.allocate(Math.multiplyExact(Integer.BYTES, order.length));
        bytes.asIntBuffer().put(order);
        known.put(name, ByteString.copyFrom(bytes.array()));
        attach.accept(name, bytes.array());
      }
    }
  }

  /** A part may have been split again. */
  private static List<int[]> ordersOf(Dataset part) {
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

  private static boolean isPart(Class<?> type) {
    Class<?> outer = type.getEnclosingClass();
    return outer == RandomAccessDataset.class || outer == ArrayDataset.class;
  }
}
