package dev.gradwire.internal.jni;

import dev.gradwire.proto.RunEvent;
import dev.gradwire.proto.RunEvent.Kind;
import dev.gradwire.proto.RunReport;
import dev.gradwire.proto.RunSpec;
import dev.gradwire.proto.Traffic;
import java.lang.ref.Reference;
import java.util.List;
import java.util.OptionalDouble;
import java.util.function.Supplier;

/** One trainer's run in the core: its options, its step boundary and its checkpoint folder. */
public final class NativeRun extends NativeHandle {
  /** As in the core's {@code Run::Mode}. */
  public enum Mode {
    APPLY,
    MAY_DEFER,
    MEASURE_ONLY
  }

  private static final int APPLIED = 1;
  private static final int WANTS_RECORD = 2;
  private static final int DEFERRED = 4;

  /** As of the last report. */
  public volatile Traffic traffic = Traffic.getDefaultInstance();

  /** As of the last report too. It is empty until an automatic compression has chosen. */
  public volatile String choice = "";

  private final NativeWorker worker;
  private final Supplier<Buffers> buffers;

  /** Null unless the run exchanges, when each step needs the whole model. */
  private final Supplier<ModelWords> model;

  /** These two are of the next step, as in the core's {@code Run::Turn}. */
  public double batches = 1;

  public boolean isLastTurn = true;

  private volatile int outcome;
  private final Words words = new Words();

  /** The last step's norm, which is negative if unmeasured, its clip factor, and the counts. */
  private final double[] measured = {-1, 1, 0, 0};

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
   * @return false if the step is known to have been skipped or interrupted
   */
  public boolean step(List<Update> updates, float[] rates, int count, Mode mode) {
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
              mode.ordinal(),
              batches,
              isLastTurn,
              measured);
    } finally {
      // An array can be the only owner of the Java buffer that holds its elements.
      Reference.reachabilityFence(updates);
    }
    return (outcome & APPLIED) != 0;
  }

  /** Whether what the last step found is not known until {@link #catchUp}. Any thread may ask. */
  public boolean isDeferred() {
    return (outcome & DEFERRED) != 0;
  }

  /** Waits for the check of a step that was deferred, and returns whether it was applied. */
  public boolean catchUp() {
    outcome = Native.catchUp(handle(), measured);
    return (outcome & APPLIED) != 0;
  }

  /** Whether the event {@code RECORD} must follow the last step. */
  public boolean wantsRecord() {
    return (outcome & WANTS_RECORD) != 0;
  }

  /** Returns the steps that have been applied, as of the last one that did not throw. */
  public long steps() {
    return (long) measured[2];
  }

  public long skippedSteps() {
    return (long) measured[3];
  }

  public OptionalDouble gradientNorm() {
    return measured[0] >= 0 ? OptionalDouble.of(measured[0]) : OptionalDouble.empty();
  }

  /** Returns what the next step's loss must be multiplied by. No step may be deferred. */
  public double takeLossScale() {
    return Native.takeLossScale(handle());
  }

  /** Returns what the last step multiplied its gradients by. */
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
    marked.addTo(own, worker);
    Native.mark(handle(), own.array, own.length, areAll);
  }

  public static RunEvent.Builder event(Kind kind) {
    return RunEvent.newBuilder().setKind(kind);
  }

  /** For an event that needs no model. */
  public RunReport tell(RunEvent.Builder event) {
    return tell(event, new ModelWords());
  }

  public RunReport tell(RunEvent.Builder event, ModelWords tensors) {
    byte[][] names = Native.utf8(tensors.names);
    Native.tell(
        handle(), event.build().toByteArray(), names, tensors.words.array, tensors.words.length);
    return takeReport();
  }

  public RunReport takeReport() {
    RunReport report = Native.parse(RunReport.parser(), Native.takeReport(handle()));
    traffic = report.getTraffic();
    choice = report.getChoice();
    return report;
  }

  /** Whether the events that end a run have nothing to do, and so need no model. */
  public boolean isAtRest() {
    return Native.isAtRest(handle());
  }

  /** Any thread may call this, even during a step or after closing. */
  public synchronized void stop() {
    if (isOpen()) {
      Native.stop(handle());
    }
  }
}
