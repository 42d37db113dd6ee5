package dev.gradwire;

import dev.gradwire.proto.ResumeReport;
import dev.gradwire.proto.RunState;
import java.util.Map;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Decides when a run saves and resumes. Call every method with the step lock held.
 *
 * <p>Whatever a forward pass changes is recorded at the end of each step, and only that record is
 * ever saved. So a checkpoint is right even if it is taken while an exception unwinds a batch.
 */
final class Checkpoints {
  private static final Logger logger = LoggerFactory.getLogger(Checkpoints.class);

  private final Options options;
  private final NativeRun run;
  private final Supplier<ModelWords> model;
  private final UpdateCounts counts;
  private final RunProgress progress;
  private boolean looked;

  /** From a resume until the first step, the arrays that were restored. Otherwise null. */
  private Map<String, Update> restored;

  private RunState boundary;
  private boolean unsaved;
  private boolean writing;

  Checkpoints(
      Options options,
      NativeRun run,
      Supplier<ModelWords> model,
      UpdateCounts counts,
      RunProgress progress) {
    this.options = options;
    this.run = run;
    this.model = model;
    this.counts = counts;
    this.progress = progress;
  }

  /**
   * Restores the newest checkpoint, the first time. If it is too late for that, one is an error.
   */
  void resume(boolean tooLate, Runnable rewindLibTorch) {
    if (looked) {
      return;
    }
    ModelWords tensors = model.get();
    ResumeReport report = run.resume(tensors, tooLate);
    looked = true;
    report.getWarningsList().forEach(warning -> logger.warn("{}", warning));
    if (report.hasRun()) {
      counts.restore(tensors.arraysByName, report.getRun());
      progress.restore(report.getRun(), rewindLibTorch);
      restored = tensors.arraysByName;
      logger.info("Resumed from step {} in {}.", progress.steps, options.checkpointFolder);
    }
    boundary = progress.save();
  }

  /** Throws if the program has loaded other weights over those that were just restored. */
  void checkNotOverwritten() {
    if (restored == null) {
      return;
    }
    model
        .get()
        .arraysByName
        .forEach(
            (name, arrays) -> {
              if (restored.getOrDefault(name, arrays) != arrays) {
                throw new GradwireException(
                    Handles.about(
                        name,
                        "it was restored from a checkpoint and then replaced. Load pretrained"
                            + " weights before Trainer.initialize, not after."));
              }
            });
  }

  void mark() {
    boundary = progress.save();
    unsaved = true;
  }

  /** Starts a checkpoint if one is due and {@code mayStart}, and throws if the last has failed. */
  void afterStep(boolean mayStart) {
    if (restored != null && progress.data.isUnused()) {
      logger.warn(
          "This run has resumed, but reads its data through neither Gradwire.fit nor"
              + " Gradwire.shard, so it starts the data from the beginning.");
    }
    restored = null;
    mark();
    int every = options.checkpointEverySteps;
    if (mayStart && every > 0 && progress.steps % every == 0) {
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

  private void start() {
    ModelWords tensors = model.get();
    RunState.Builder state = boundary.toBuilder();
    counts.save(tensors.arraysByName, state);
    writing = true;
    run.startSaving(tensors, state.build());
    unsaved = false;
  }

  private void finishWriting(boolean wait) {
    try {
      writing = !Native.finishSaving(run.handle(), wait);
    } catch (GradwireException e) {
      unsaved = true;
      throw e;
    }
  }
}
