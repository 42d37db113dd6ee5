package dev.gradwire.internal.run;

import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.proto.RunEvent.Kind;
import java.util.OptionalDouble;
import java.util.function.DoubleConsumer;

/**
 * Follows the steps that the core leaves to a GPU to check. Such a step counts as applied until its
 * outcome is known. Call every method with the step lock held.
 */
public final class DeferredSteps {
  private final NativeRun run;
  private final RunProgress progress;
  private Runnable retraction;
  private boolean hasRefusal;

  /** Whether the last step was a deferred one that has been caught up with. */
  private boolean isLate;

  private OptionalDouble lateNorm = OptionalDouble.empty();

  DeferredSteps(NativeRun run, RunProgress progress) {
    this.run = run;
    this.progress = progress;
  }

  /** The next update count depends on whether the last step was applied. */
  void beforeStep() {
    catchUp();
    isLate = false;
  }

  /** Takes what undoes the counting of the step that has just been deferred. */
  void ifRefused(Runnable retract) {
    retraction = retract;
  }

  /** Makes the counts right. It waits for the check of the last step, if that was deferred. */
  void catchUp() {
    if (!run.isDeferred()) {
      return;
    }
    if (!run.catchUp()) {
      retraction.run();
      hasRefusal = true;
    }
    retraction = null;
    isLate = true;
    lateNorm = run.gradientNorm();
    progress.steps = run.steps();
    progress.skippedSteps = run.skippedSteps();
  }

  /** Throws, once, if catching up has found a step that was refused and not merely skipped. */
  void reportRefusal() {
    if (hasRefusal) {
      hasRefusal = false;
      run.tell(NativeRun.event(Kind.TAKE_REFUSAL));
    }
  }

  /** After a step, gives the norms that have become known since the one before. Does not wait. */
  void takeNorms(DoubleConsumer taker) {
    lateNorm.ifPresent(taker);
    lateNorm = OptionalDouble.empty();
    if (!run.isDeferred() && !isLate) {
      run.gradientNorm().ifPresent(taker);
    }
  }
}
