package dev.gradwire.internal.data;

import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import com.google.protobuf.ByteString;
import dev.gradwire.internal.djl.DataFields;
import dev.gradwire.internal.jni.Collectives;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.proto.RunReport;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/**
 * Makes {@code RandomAccessDataset.randomSplit}, which has no seed, give one split in a whole run.
 *
 * <p>The parts of a split share one array with the order of the records. A resumed run gets that of
 * the first, and a worker that of the lowest rank, so the validation part changes along with the
 * training part. Call every method with the step lock held.
 */
public final class Splits {
  private final Options options;
  private final Map<String, ByteString> known = new HashMap<>();
  private final Set<Integer> aligned = new HashSet<>();
  private BiConsumer<String, byte[]> attach;

  /** How many data sets the other workers had agreed on before this one joined them. */
  private int missed;

  Splits(Options options) {
    this.options = options;
  }

  /**
   * Splits in a way that only the seed decides. It goes by lists of indices: the parts from {@code
   * ArrayDataset.randomSplit} lose their shuffle when read in order.
   */
  public static RandomAccessDataset[] seeded(RandomAccessDataset dataset, int[] ratio, long seed) {
    long total = Arrays.stream(ratio).asLongStream().sum();
    if (ratio.length < 2 || total == 0 || Arrays.stream(ratio).anyMatch(each -> each < 0)) {
      throw new IllegalArgumentException(
          "a split needs two or more ratios that are at least 0 and not all 0, but was given "
              + Arrays.toString(ratio));
    }
    List<Long> indices = LongStream.range(0, dataset.size()).boxed().collect(Collectors.toList());
    Collections.shuffle(indices, new Random(seed));
    RandomAccessDataset[] parts = new RandomAccessDataset[ratio.length];
    long before = 0;
    for (int i = 0; i < parts.length; i++) {
      int from = (int) (before * indices.size() / total);
      before += ratio[i];
      parts[i] = dataset.subDataset(indices.subList(from, (int) (before * indices.size() / total)));
    }
    return parts;
  }

  /** Takes what a trainer has started from, and what puts bytes into its checkpoints. */
  void start(RunReport report, BiConsumer<String, byte[]> attacher) {
    attach = attacher;
    missed = report.getJoinedLate() ? report.getRun().getDataCount() : 0;
    known.putAll(report.getAttachedMap());
    known.forEach((name, order) -> attach.accept(name, order.toByteArray()));
  }

  /** Call it before reading the run's data set of this number. */
  public void align(int number, Dataset dataset, Collectives workers) {
    if (attach == null || !aligned.add(number)) {
      return;
    }
    List<int[]> orders = DataFields.ordersOf(dataset);
    for (int depth = 0; depth < orders.size(); depth++) {
      int[] order = orders.get(depth);
      String name = "split " + number + "." + depth;
      ByteString saved = known.get(name);
      boolean isSaved = saved != null && saved.size() == Integer.BYTES * (long) order.length;
      if (isSaved) {
        saved.asReadOnlyByteBuffer().asIntBuffer().get(order);
      }
      int size = options.cluster.getWorldSize();
      if (number == 0 && options.hasCopies()) {
        // One that joins late is told what came of the calls before the first step.
        workers.takeRankZeros("agreeing on " + name, order, options.cluster.getRank(), size);
      } else if (!isSaved && options.inCluster() && number >= missed) {
        workers.takeFirst("agreeing on a split", order, size);
      }
      if (options.saves()) {
        ByteBuffer bytes = ByteBuffer.allocate(Math.multiplyExact(Integer.BYTES, order.length));
        bytes.asIntBuffer().put(order);
        known.put(name, ByteString.copyFrom(bytes.array()));
        attach.accept(name, bytes.array());
      }
    }
  }
}
