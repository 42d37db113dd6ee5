package dev.gradwire.internal.run;

import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.internal.jni.NativeWorker;
import dev.gradwire.internal.model.ParameterTable;
import dev.gradwire.proto.RunEvent.Kind;

/** Gives a model the averages of its weights for a while. Call it with the step lock held. */
final class EmaLoan {
  private final NativeRun run;
  private final ParameterTable parameters;
  private final NativeWorker worker;
  private boolean isOut;

  EmaLoan(NativeRun run, ParameterTable parameters, NativeWorker worker) {
    this.run = run;
    this.parameters = parameters;
    this.worker = worker;
  }

  boolean isOut() {
    return isOut;
  }

  void lend() {
    run.tell(NativeRun.event(Kind.LEND_EMA), parameters.model(worker));
    isOut = true;
    parameters.writeBack();
  }

  /** Does nothing unless the model has them. */
  void takeBack() {
    if (isOut) {
      isOut = false;
      run.tell(NativeRun.event(Kind.TAKE_BACK), parameters.model(worker));
      parameters.writeBack();
    }
  }
}
