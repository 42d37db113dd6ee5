package dev.gradwire;

import com.google.protobuf.ByteString;
import dev.gradwire.proto.Gathered;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.TreeMap;

/** Barriers, sums and broadcasts of small values, all made of one gathering. */
final class Collectives {
  /** Waits for every worker, and returns what each has brought. */
  interface Gatherer {
    /** The purpose completes "the worker is ...", and must be the same for all. */
    Gathered gather(String purpose, byte[] payload);
  }

  private final Gatherer gatherer;

  Collectives(Gatherer gatherer) {
    this.gatherer = gatherer;
  }

  void barrier() {
    gatherer.gather("at a barrier", new byte[0]);
  }

  /** Adds in the order of rank, so that every worker gets the same bits. */
  double[] sum(String purpose, double... values) {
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

  byte[] broadcast(byte[] fromRankZero) {
    Gathered all = gatherer.gather("in a broadcast", fromRankZero);
    if (!all.containsByRank(0)) {
      throw new GradwireException("worker 0 has finished or is gone, so it cannot broadcast");
    }
    return all.getByRankOrThrow(0).toByteArray();
  }
}
