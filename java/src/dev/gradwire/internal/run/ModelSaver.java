package dev.gradwire.internal.run;

import ai.djl.Model;
import ai.djl.nn.Block;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.djl.SaveHook;
import dev.gradwire.internal.jni.ModelWords;
import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.internal.model.ParameterTable;
import dev.gradwire.internal.model.SavedModels;
import dev.gradwire.proto.RunEvent.Kind;
import dev.gradwire.proto.RunReport;
import java.io.DataOutputStream;
import java.io.IOException;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Has {@code Model.save} write the trained weights at any time. A worker's own differ from those by
 * what the codecs hold back, and a model that lies on none of the trainer's devices lags behind.
 */
final class ModelSaver implements SaveHook.Writer {
  private static final Logger logger = LoggerFactory.getLogger(ModelSaver.class);

  private final Object stepLock;
  private final NativeRun run;
  private final ParameterTable parameters;

  /** Null unless the run exchanges. */
  private final Supplier<ModelWords> tensors;

  private final SavedModels files;
  private final EmaLoan ema;

  ModelSaver(
      Model model,
      Object stepLock,
      NativeRun run,
      ParameterTable parameters,
      Supplier<ModelWords> tensors,
      EmaLoan ema) {
    this.ema = ema;
    this.stepLock = stepLock;
    this.run = run;
    this.parameters = parameters;
    this.tensors = tensors;
    files = new SavedModels(model);
  }

  @Override
  public void write(Block block, DataOutputStream out) throws IOException {
    synchronized (stepLock) {
      files.noteFolder();
      ModelWords lent = tensors != null && run.isOpen() && !ema.isOut() ? tensors.get() : null;
      boolean isTrained = lent != null && lend(lent);
      try {
        parameters.lookups.turn(false);
        parameters.writeBack();
        if (isTrained) {
          files.write(block, out);
        } else {
          block.saveParameters(out);
        }
      } finally {
        parameters.lookups.turn(true);
        if (lent != null) {
          run.tell(NativeRun.event(Kind.TAKE_BACK), lent);
        }
      }
    }
  }

  /** Call it with the step lock held. */
  void beforeStep() {
    files.forget();
  }

  /** Call it with the step lock held, once the workers have finished together. */
  void afterFinish(RunReport report) {
    if (report.getTrainedOn()) {
      parameters.writeBack();
      parameters.lookups.turn(false);
      try {
        files.update();
      } finally {
        parameters.lookups.turn(true);
      }
    }
    beforeStep();
  }

  /** A program that saves what it has after a failure must be able to. */
  private boolean lend(ModelWords model) {
    try {
      return run.tell(NativeRun.event(Kind.LEND_RESULT), model).getLentOnlyTrained();
    } catch (GradwireException e) {
      logger.warn(
          "The job cannot give its weights, so this worker's own are saved: {}", e.getMessage());
      return false;
    }
  }
}
