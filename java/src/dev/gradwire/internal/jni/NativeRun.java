package dev.gradwire.internal.jni;

import dev.gradwire.proto.RunReport;
import dev.gradwire.proto.RunSpec;
import dev.gradwire.proto.RunState;
import java.lang.ref.Reference;
import java.util.List;
import java.util.OptionalDouble;
import java.util.function.Supplier;

/** One trainer's run in the core: its options, its step boundary and its checkpoint folder. */
public final class NativeRun extends NativeHandle {
  private static final int SKIPPED = 1;
  private static final int INTERRUPTED = 2;
  private static final int SAVE_NOW = 4;

  private final NativeWorker worker;
  private final Supplier<Buffers> buffers;

  /** Null unless the run exchanges, when each step needs the whole model. */
  private final Supplier<ModelWords> model;

  private int outcome;
  private final Words words = new Words();

  /** The last step's norm, which is negative if it was not measured, and its clip factor. */
  private final double[] measured = {-1, 1};

  public NativeRun(
      NativeWorker worker, RunSpec spec, Supplier<Buffers> buffers, Supplier<ModelWords> model) {
    super(Native.createRun(worker.handle(), spec.toByteArray()), Native::destroyRun);
    this.worker = worker;
    this.buffers = buffers;
    this.model = model;
  }

  /**
   * Runs a step. The words are any model, the buffers and then, for each parameter, its id, the
   * bits of its rate, and its counted weights and gradients.
   *
   * @return false if the step was skipped or interrupted
   */
  public boolean step(List<Update> updates, float[] rates, int count, boolean measureOnly) {
    long run = handle();
    words.clear();
    outcome = 0;
    ModelWords tensors = model == null ? null : model.get();
    if (tensors != null) {
      words.addAll(tensors.words);
    }
    buffers.get().addTo(words, worker);
    for (int i = 0; i < updates.size(); i++) {
      Update update = updates.get(i);
      words.add(worker.idOf(update));
      words.add(Double.doubleToRawLongBits(rates[i]));
      words.addCounted(update.name, update.weights);
      words.addCounted(update.name, update.gradients);
    }
    try {
      outcome =
          Native.step(
              run,
              count,
              tensors == null ? null : Native.utf8(tensors.names),
              words.array,
              words.length,
              measureOnly,
              measured);
    } finally {
      // An array can be the only owner of the Java buffer that holds its elements.
      Reference.reachabilityFence(updates);
    }
    return (outcome & (SKIPPED | INTERRUPTED)) == 0;
  }

  /** Whether the last step was dropped because the worker had to join its job again. */
  public boolean wasInterrupted() {
    return (outcome & INTERRUPTED) != 0;
  }

  /** Whether all the workers save a checkpoint after the last step. */
  public boolean mustSaveNow() {
    return (outcome & SAVE_NOW) != 0;
  }

  public OptionalDouble gradientNorm() {
    return measured[0] >= 0 ? OptionalDouble.of(measured[0]) : OptionalDouble.empty();
  }

  public double clipFactor() {
    return measured[1];
  }

  /** Records the buffers and LibTorch's random state, as the end of a step does. */
  public void mark() {
    markSome(buffers.get(), true);
  }

  /** Records one buffer again, which the program has given another array. */
  public void amend(Update buffer) {
    Buffers one = new Buffers();
    one.arrays.add(buffer);
    markSome(one, false);
  }

  private void markSome(Buffers marked, boolean areAll) {
    Words own = new Words();
    own.add(areAll ? 1 : 0);
    marked.addTo(own, worker);
    Native.mark(handle(), own.array, own.length);
  }

  public void resume(ModelWords tensors, boolean tooLate) {
    Native.resume(
        handle(), Native.utf8(tensors.names), tensors.words.array, tensors.words.length, tooLate);
  }

  public RunReport takeReport() {
    return Native.parse(RunReport.parser(), Native.takeReport(handle()));
  }

  public void startSaving(ModelWords tensors, RunState state) {
    Native.startSaving(
        handle(),
        Native.utf8(tensors.names),
        tensors.words.array,
        tensors.words.length,
        state.toByteArray());
  }

  public void finish(ModelWords tensors, RunState state, boolean unsaved) {
    Native.finish(
        handle(),
        Native.utf8(tensors.names),
        tensors.words.array,
        tensors.words.length,
        state.toByteArray(),
        unsaved);
  }

  public void leave(ModelWords tensors, boolean keepMoments) {
    Native.leave(
        handle(),
        Native.utf8(tensors.names),
        tensors.words.array,
        tensors.words.length,
        keepMoments);
  }

  public void claim(ModelWords one) {
    Native.claim(handle(), Native.utf8(one.names), one.words.array, one.words.length);
  }

  public boolean lendResult(ModelWords tensors) {
    return Native.lendResult(
        handle(), Native.utf8(tensors.names), tensors.words.array, tensors.words.length);
  }

  public void takeBack(ModelWords tensors) {
    Native.takeBack(
        handle(), Native.utf8(tensors.names), tensors.words.array, tensors.words.length);
  }

  public boolean recover(ModelWords tensors) {
    return Native.recover(
        handle(), Native.utf8(tensors.names), tensors.words.array, tensors.words.length);
  }

  /** Any thread may call this, even during a step or after closing. */
  public synchronized void stop() {
    if (isOpen()) {
      Native.stop(handle());
    }
  }
}
