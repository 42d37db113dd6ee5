package dev.gradwire.internal.run;

import dev.gradwire.GradwireException;
import dev.gradwire.internal.djl.UpdateCounts;
import dev.gradwire.internal.jni.ModelWords;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.internal.model.Freezing;
import dev.gradwire.proto.RunState;
import java.util.function.Supplier;

/**
 * Decides when a run saves. Call every method with the step lock held.
 *
 * <p>Whatever a forward pass changes is recorded at the end of each step, and only that record is
 * ever saved. So a checkpoint is right even if it is taken while an exception unwinds a batch.
 */
final class Checkpoints {
  private final Options options;
  private final NativeRun run;
  private final Supplier<ModelWords> model;
  private final UpdateCounts counts;
  private final RunProgress progress;
  private final Freezing freezing;
  private RunState boundary;
  private boolean unsaved;
  private boolean writing;

  Checkpoints(
      Options options,
      NativeRun run,
      Supplier<ModelWords> model,
      UpdateCounts counts,
      RunProgress progress,
      Freezing freezing) {
    this.options = options;
    this.run = run;
    this.model = model;
    this.counts = counts;
    this.progress = progress;
    this.freezing = freezing;
  }

  /** Records the state that the run starts with or has been moved to, which needs no saving. */
  void begin() {
    boundary = freezing.addTo(progress.save());
    if (options.inCluster()) {
      // Another worker can call for a checkpoint at any time.
      Native.rest(run.handle(), stateOf(model.get()).toByteArray(), unsaved);
    }
  }

  void mark() {
    unsaved = true;
    begin();
  }

  /** Starts a checkpoint if one is due and {@code mayStart}, and throws if the last has failed. */
  void afterStep(boolean mayStart) {
    mark();
    long every = options.spec.getCheckpointEverySteps();
    boolean due =
        options.exchanges() ? run.mustSaveNow() : every > 0 && progress.steps % every == 0;
    if (due && (mayStart || options.inCluster())) {
      start();
    } else if (writing) {
      finishWriting(false);
    }
  }

  /** Saves now, and waits until the checkpoint is durable. */
  void save() {
    unsaved = true;
    finish();
  }

  /** The same if anything is unsaved. A failure of the write before does not stop this one. */
  void finish() {
    GradwireException earlier = null;
    try {
      finishWriting(true);
    } catch (GradwireException e) {
      earlier = e;
    }
    if (unsaved) {
      start();
      finishWriting(true);
    }
    if (earlier != null) {
      throw earlier;
    }
  }

  /** Leaves the last checkpoint to {@code finisher}, since all the workers must agree on it. */
  void finishWith(Finisher finisher) {
    ModelWords tensors = model.get();
    finisher.finish(tensors, stateOf(tensors), unsaved);
    unsaved = false;
    writing = false;
  }

  private void start() {
    ModelWords tensors = model.get();
    writing = true;
    run.startSaving(tensors, stateOf(tensors));
    unsaved = false;
  }

  private RunState stateOf(ModelWords tensors) {
    RunState.Builder state = boundary.toBuilder();
    counts.save(tensors.arraysByName, state);
    return state.build();
  }

  private void finishWriting(boolean wait) {
    try {
      writing = !Native.finishSaving(run.handle(), wait);
    } catch (GradwireException e) {
      unsaved = true;
      throw e;
    }
  }

  interface Finisher {
    void finish(ModelWords tensors, RunState state, boolean unsaved);
  }
}
