package dev.gradwire;

import com.google.protobuf.InvalidProtocolBufferException;
import dev.gradwire.proto.ResumeReport;
import dev.gradwire.proto.RunSpec;
import dev.gradwire.proto.RunState;
import java.lang.ref.Reference;
import java.util.List;
import java.util.OptionalDouble;
import java.util.function.Supplier;

/** One trainer's run in the core: its options, its step boundary and its checkpoint folder. */
final class NativeRun extends NativeHandle {
  private final NativeWorker worker;
  private final Supplier<Buffers> buffers;
  private final Words words = new Words();

  /** The last step's norm, which is negative if it was not measured, and its clip factor. */
  private final double[] measured = {-1, 1};

  NativeRun(NativeWorker worker, RunSpec spec, Supplier<Buffers> buffers) {
    super(Native.createRun(worker.handle(), spec.toByteArray()), Native::destroyRun);
    this.worker = worker;
    this.buffers = buffers;
  }

  /**
   * Runs a step, in one JNI call. The words are the buffers and then, for each parameter, its id,
   * the bits of its rate, and its counted weights and gradients.
   *
   * @return false if the step was skipped
   */
  boolean step(List<Update> updates, float[] rates, int count, boolean measureOnly) {
    long run = handle();
    words.clear();
    buffers.get().addTo(words);
    for (int i = 0; i < updates.size(); i++) {
      Update update = updates.get(i);
      words.add(worker.idOf(update));
      words.add(Double.doubleToRawLongBits(rates[i]));
      words.addCounted(update.name, update.weights);
      words.addCounted(update.name, update.gradients);
    }
    try {
      Native.step(run, count, words.array, words.length, measureOnly, measured);
    } finally {
      // An array can be the only owner of the Java buffer that holds its elements.
      Reference.reachabilityFence(updates);
    }
    return !Double.isNaN(measured[0]);
  }

  OptionalDouble gradientNorm() {
    return measured[0] >= 0 ? OptionalDouble.of(measured[0]) : OptionalDouble.empty();
  }

  double clipFactor() {
    return measured[1];
  }

  /** Records the buffers and LibTorch's random state, as the end of a step does. */
  void mark() {
    words.clear();
    buffers.get().addTo(words);
    Native.mark(handle(), words.array, words.length);
  }

  ResumeReport resume(ModelWords model, boolean tooLate) {
    try {
      return ResumeReport.parseFrom(
          Native.resume(
              handle(), Native.utf8(model.names), model.words.array, model.words.length, tooLate));
    } catch (InvalidProtocolBufferException e) {
      throw new GradwireException("Gradwire's jar does not match its native library", e);
    }
  }

  void startSaving(ModelWords model, RunState state) {
    Native.startSaving(
        handle(),
        Native.utf8(model.names),
        model.words.array,
        model.words.length,
        state.toByteArray());
  }
}
