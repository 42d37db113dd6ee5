package dev.gradwire.bench;

import static dev.gradwire.bench.Peers.handle;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.pytorch.jni.JniUtils;
import dev.gradwire.Codec;
import dev.gradwire.examples.Samples;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;

/** Encoding to finished bytes, beside LibTorch's operators, which stop at unpacked tensors. */
final class AtenCodecs {
  private static final int LEVELS = 4;
  private static final int BUCKET = 512;

  private AtenCodecs() {}

  static List<Comparison> compareTopK(NDArray input) {
    NDManager manager = input.getManager();
    Shape kept = new Shape((input.size() + 99) / 100);
    NDArray work = input.zerosLike();
    NDArray values = manager.zeros(kept);
    NDArray indices = manager.zeros(kept, DataType.INT64);
    Codec codec = Codec.parse("topk:0.01");
    Comparison comparison =
        compare(
            codec,
            input,
            () -> Peers.topK(handle(input), handle(work), handle(values), handle(indices)));

    // The two may break a tie differently, so it is the magnitudes that must agree.
    NDArray decoded = Codec.decode(manager, codec.encode(input, 0));
    float[] ours = decoded.booleanMask(decoded.neq(0)).abs().sort().toFloatArray();
    if (!Arrays.equals(ours, values.abs().sort().toFloatArray())
        || !decoded.contentEquals(input.mul(decoded.neq(0)))) {
      throw new IllegalStateException("the two sides kept different values");
    }
    return List.of(comparison);
  }

  static List<Comparison> compareQsgd(NDArray input) {
    NDManager manager = input.getManager();
    NDArray rows = input.reshape(-1, BUCKET);
    NDArray work = rows.zerosLike();
    NDArray noise = rows.zerosLike();
    NDArray norms = manager.zeros(new Shape(rows.size(0), 1));
    NDArray result = manager.zeros(rows.getShape(), DataType.INT8);
    Codec codec = Codec.qsgd(LEVELS, 2, BUCKET);
    Comparison comparison =
        compare(
            codec,
            input,
            () ->
                Peers.qsgd(
                    handle(rows),
                    LEVELS,
                    handle(work),
                    handle(noise),
                    handle(norms),
                    handle(result)));

    // The draws differ, so each value may be one level off, and the errors must be alike.
    NDArray step = norms.div(LEVELS);
    NDArray theirs = result.toType(DataType.FLOAT32, true).mul(step);
    NDArray ours = Codec.decode(manager, codec.encode(rows, 0));
    float errors = ours.sub(rows).square().sum().div(theirs.sub(rows).square().sum()).getFloat();
    if (!(Math.abs(errors - 1) < 0.02)
        || ours.sub(theirs).abs().gt(step.mul(1.001).add(1e-18)).any().getBoolean()) {
      throw new IllegalStateException("the two sides quantize differently");
    }
    return List.of(comparison);
  }

  private static Comparison compare(Codec codec, NDArray input, Runnable peer) {
    return Comparison.inTurns(
        "aten", times -> times.time(() -> codec.encode(input, times.count())), atItsBest(peer));
  }

  /** Returns what times {@code peer} on the number of threads that suits it. */
  private static Consumer<Samples> atItsBest(Runnable peer) {
    Consumer<Samples> best = null;
    double least = Double.POSITIVE_INFINITY;
    for (int threads = JniUtils.getNumThreads(); threads > 0; threads /= 2) {
      Consumer<Samples> candidate = onThreads(threads, peer);
      Samples trial = new Samples();
      while (trial.count() < 5) {
        candidate.accept(trial);
      }
      if (trial.median() < least) {
        least = trial.median();
        best = candidate;
      }
    }
    return best;
  }

  private static Consumer<Samples> onThreads(int threads, Runnable peer) {
    return times -> {
      int usual = JniUtils.getNumThreads();
      JniUtils.setNumThreads(threads);
      times.time(peer);
      JniUtils.setNumThreads(usual);
    };
  }
}
