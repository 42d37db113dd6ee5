package dev.gradwire.internal.jni;

import com.google.protobuf.ByteString;
import dev.gradwire.GradwireException;
import dev.gradwire.proto.Gathered;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Collection;
import java.util.Set;
import java.util.TreeMap;

/** Barriers, sums and broadcasts of small values, all made of one gathering. */
public final class Collectives {
  /** Waits for every worker, and returns what each has brought. */
  public interface Gatherer {
    /** The purpose completes "the worker is ...", and must be the same for all. */
    Gathered gather(String purpose, byte[] payload);
  }

  /** Of all the workers together, in one gathering. */
  private static final int MOST_BYTES = 8 << 20;

  private final Gatherer gatherer;

  public Collectives(Gatherer gatherer) {
    this.gatherer = gatherer;
  }

  public void barrier() {
    gatherer.gather("at a barrier", new byte[0]);
  }

  /** Adds in the order of rank, so that every worker gets the same bits. */
  public double[] sum(String purpose, double... values) {
    ByteBuffer mine = ByteBuffer.allocate(Double.BYTES * values.length);
    mine.order(ByteOrder.LITTLE_ENDIAN).asDoubleBuffer().put(values);
    double[] sums = new double[values.length];
    Gathered all = gatherer.gather(purpose + " (" + values.length + " numbers)", mine.array());
    for (ByteString each : new TreeMap<>(all.getByRankMap()).values()) {
      ByteBuffer theirs = each.asReadOnlyByteBuffer().order(ByteOrder.LITTLE_ENDIAN);
      Arrays.setAll(sums, i -> sums[i] + theirs.getDouble());
    }
    return sums;
  }

  /** Gives every worker the first one's values, unless they have different numbers of them. */
  public void takeFirst(String purpose, int[] values, int workers) {
    ByteBuffer summary = ByteBuffer.allocate(2 * Integer.BYTES);
    summary.putInt(values.length).putInt(Arrays.hashCode(values));
    Collection<ByteString> all = gatherer.gather(purpose, summary.array()).getByRankMap().values();
    if (Set.copyOf(all).size() == 1
        || all.stream().anyMatch(each -> each.asReadOnlyByteBuffer().getInt() != values.length)) {
      return;
    }
    int most = MOST_BYTES / Integer.BYTES / workers;
    for (int from = 0; from < values.length; from += most) {
      int count = Math.min(most, values.length - from);
      ByteBuffer mine = ByteBuffer.allocate(Integer.BYTES * count);
      mine.asIntBuffer().put(values, from, count);
      ByteString first =
          new TreeMap<>(gatherer.gather(purpose, mine.array()).getByRankMap())
              .firstEntry()
              .getValue();
      first.asReadOnlyByteBuffer().asIntBuffer().get(values, from, count);
    }
  }

  /**
   * Does the same with worker 0's values, if it is present. They are sent even if all have them, so
   * that a worker which joins late can be told.
   */
  public void takeRankZeros(String purpose, int[] values, int rank, int workers) {
    int most = MOST_BYTES / Integer.BYTES / workers;
    byte[] length = ByteBuffer.allocate(Integer.BYTES).putInt(values.length).array();
    if (!Set.copyOf(gatherer.gather(purpose, length).getByRankMap().values())
        .equals(Set.of(ByteString.copyFrom(length)))) {
      return;
    }
    for (int from = 0; from < values.length; from += most) {
      int count = Math.min(most, values.length - from);
      ByteBuffer mine = ByteBuffer.allocate(rank == 0 ? Integer.BYTES * count : 0);
      mine.asIntBuffer().put(values, from, rank == 0 ? count : 0);
      ByteString first =
          gatherer.gather(purpose + " from " + from, mine.array()).getByRankMap().get(0);
      if (first != null) {
        first.asReadOnlyByteBuffer().asIntBuffer().get(values, from, count);
      }
    }
  }

  public byte[] broadcast(byte[] fromRankZero) {
    Gathered all = gatherer.gather("in a broadcast", fromRankZero);
    if (!all.containsByRank(0)) {
      throw new GradwireException("worker 0 has finished or is gone, so it cannot broadcast");
    }
    return all.getByRankOrThrow(0).toByteArray();
  }
}
