package dev.gradwire.internal.run;

import com.google.protobuf.ByteString;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.ModelWords;
import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.internal.jni.Update;
import dev.gradwire.proto.RunEvent.Kind;
import dev.gradwire.proto.RunReport;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Starts a run, from a checkpoint or from the other workers' weights, and follows it when the core
 * moves it to another step. Call every method with the step lock held.
 */
final class Resumer {
  private static final Logger logger = LoggerFactory.getLogger(Resumer.class);

  private final RunEvents events;
  private final Options options;
  private final RunProgress progress;
  private final Object stepLock;

  private boolean started;
  private boolean stepped;

  /** What it started from, which may be nothing. */
  private RunReport start;

  /** From a resume or a join until the first step, the arrays that were given values. */
  private Map<String, Update> restored;

  Resumer(RunEvents events, Object stepLock) {
    this.events = events;
    options = events.options;
    progress = events.progress;
    this.stepLock = stepLock;
  }

  boolean hasStarted() {
    return started;
  }

  /** Joins any cluster, and restores any checkpoint. If it is too late, either is an error. */
  void start(boolean tooLate) {
    ModelWords tensors = events.model.get();
    if (options.inCluster()) {
      logger.info("This is {}, and it is waiting for the others to join.", options.cluster);
    }
    RunReport report = events.run.tell(NativeRun.event(Kind.BEGIN).setTooLate(tooLate), tensors);
    started = true;
    start = report;
    progress.data.start(
        report,
        (name, bytes) ->
            events.run.tell(
                NativeRun.event(Kind.ATTACH).setName(name).setBytes(ByteString.copyFrom(bytes))));
    if (report.hasRun()) {
      events.counts.restore(tensors.arraysByName, report.getRun());
      progress.restore(report, rewinding(report));
    }
    if (report.hasRun() && !report.getJoinedLate()) {
      logger.info("Resumed from step {} in {}.", progress.steps, options.checkpointFolder);
    }
    if (report.hasRun() || options.inCluster()) {
      restored = tensors.arraysByName;
    }
  }

  /** Whether the moments that this process had before must be those that training goes on from. */
  boolean needsOwnMoments() {
    return !start.hasRun() && (!options.inCluster() || start.getBringsMoments());
  }

  /** Restores a parameter that the block does not list, as it first shows itself. */
  void claim(ModelWords one) {
    events.run.tell(NativeRun.event(Kind.CLAIM), one);
    if (start.getRun().getParameterCountsMap().keySet().containsAll(one.names)) {
      events.counts.restoreOwn(one.arraysByName, start.getRun());
    }
  }

  /** Throws if the run has moved on, and its program would read the data from the start again. */
  void checkData() {
    if (stepped || options.ownDataPosition || !progress.data.isUnused()) {
      return;
    }
    if (progress.data.isBehindTheRun()) {
      throw new GradwireException(
          "this run goes on from step "
              + progress.steps
              + ", but reads its data through neither Gradwire.fit nor Gradwire.shard, so it would"
              + " repeat the epochs that it has finished. Use one of those. If the program finds"
              + " its own place, as from getStep, say optOwnDataPosition(true).");
    }
    if (options.saves()) {
      logger.warn(
          "This program reads its data through neither Gradwire.fit nor Gradwire.shard. To resume,"
              + " it will have to find its own place in the data, and say"
              + " optOwnDataPosition(true).");
    }
  }

  /** Throws if the program has loaded other weights over those that it was just given. */
  void checkNotOverwritten() {
    if (restored == null) {
      return;
    }
    events
        .model
        .get()
        .arraysByName
        .forEach(
            (name, arrays) -> {
              if (restored.getOrDefault(name, arrays) != arrays) {
                throw new GradwireException(
                    Handles.about(
                        name,
                        "it was restored from a checkpoint or from worker 0, and then replaced."
                            + " Load pretrained weights before Trainer.initialize, not after."));
              }
            });
  }

  /**
   * Takes the report of a recovery or of any step, even a failed one. It is null with no exchange.
   */
  void follow(RunReport report) {
    restored = null;
    stepped = true;
    if (report == null) {
      return;
    }
    if (report.hasRun()) {
      events.counts.restore(events.model.get().arraysByName, report.getRun());
      progress.move(report, rewinding(report));
      logger.warn("Training goes on from step {}.", progress.steps);
    } else {
      progress.data.afterStep(report);
    }
  }

  /** Restores what is frozen, and returns what to run once the program is back in its data. */
  private Runnable rewinding(RunReport report) {
    events.freezing.restore(report.getRun());
    return () -> {
      synchronized (stepLock) {
        events.run.tell(NativeRun.event(Kind.REWIND_RANDOM));
        events.freezing.restore(report.getRun());
      }
    };
  }
}
