package dev.gradwire.internal.run;

import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.listener.EarlyStoppingListener.EarlyStoppedException;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.translate.TranslateException;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.data.DataPositions;
import dev.gradwire.internal.data.Dealer;
import dev.gradwire.internal.data.EpochSource;
import dev.gradwire.internal.djl.EvaluatorSums;
import dev.gradwire.internal.djl.ListenerState;
import java.io.IOException;
import java.util.Iterator;
import java.util.Map;
import java.util.concurrent.ExecutorService;

/** {@code EasyTrain.fit}, for a run that may be resuming, or one of several workers. */
public final class Fit {
  private static final String STOPPED = "stopped/";

  private final Trainer trainer;
  private final BlockRun run;
  private final FitPlan plan;
  private final Dataset training;
  private final ExecutorService executor;
  private final DataPositions.Cursor cursor;
  private final Map<String, Double> remembered;
  private final EvaluatorSums sums;
  private final boolean inCluster;

  public Fit(Trainer trainer, BlockRun run, FitPlan plan, Dataset training) {
    this.plan = plan;
    this.trainer = trainer;
    this.run = run;
    this.training = training;
    executor = run.loaderOr(trainer.getExecutorService().orElse(null));
    cursor = run.cursorFor(training);
    remembered = run.progress.listeners;
    sums = new EvaluatorSums(trainer);
    inCluster = run.options.inCluster();
    restoreListeners();
  }

  public void run(int epochs, Dataset validation) throws IOException, TranslateException {
    plan.check(run, validation != null);
    int first = cursor.nextEpoch();
    boolean ended = false;
    try {
      while (!ended) {
        try {
          runFrom(first, epochs, validation);
          ended = true;
        } catch (GradwireException e) {
          // The job can also be lost between steps, as in validation.
          if (!run.recover() || !followMove(first)) {
            throw e;
          }
        }
      }
    } catch (EarlyStoppedException e) {
      ended = true;
      throw e;
    } finally {
      if (!ended) {
        run.noteFailure();
      }
    }
  }

  private void runFrom(int first, int epochs, Dataset validation)
      throws IOException, TranslateException {
    while (cursor.nextEpoch() - first < epochs) {
      String stopped = STOPPED + cursor.nextEpochName();
      Iterator<Batch> batches = cursor.openNextEpoch(training, trainer.getManager(), executor);
      if (cursor.passedOver()) {
        if (remembered.containsKey(stopped) && someWorkerStopsEarly()) {
          finish();
          throw new EarlyStoppedException(
              remembered.get(stopped).intValue(), "the checkpoint's run stopped early here");
        }
      } else if (train(batches, first)) {
        if (plan.validatesEma && validation != null) {
          run.withEma(() -> validate(validation));
        } else {
          validate(validation);
        }
        endEpoch(stopped);
      }
    }
    finish();
  }

  private boolean someWorkerStopsEarly() {
    int listeners = ListenerState.listeners(trainer, EarlyStoppingListener.class).size();
    return (inCluster ? run.collectives().sum("stopping again", listeners)[0] : listeners) > 0;
  }

  /** Returns false if the run has been moved to another step, and the cursor with it. */
  private boolean train(Iterator<Batch> batches, int firstEpoch) {
    BatchSteps steps = new BatchSteps(trainer, run);
    while (batches.hasNext() || hasLostSteps(batches)) {
      try (Batch batch = batches.next()) {
        if (steps.add(batch) < plan.accumulation && cursor.hasMoreBeforeStep(batches)) {
          continue;
        }
        if (run.options.saves()) {
          sums.save(remembered);
        }
        steps.step();
      }
      if (followMove(firstEpoch)) {
        return false;
      }
    }
    return true;
  }

  /** Only a meeting shows that a worker was lost in the local steps that end an epoch. */
  private boolean hasLostSteps(Iterator<Batch> batches) {
    if (!cursor.hasUnsentSteps()) {
      return false;
    }
    run.collectives().sum("ending an epoch");
    cursor.makeUpForLosses();
    return batches.hasNext();
  }

  private boolean followMove(int firstEpoch) {
    if (!run.progress.hasJustMoved()) {
      return false;
    }
    // What was summed so far belongs to another place in the data.
    sums.clear();
    sums.save(remembered);
    run.progress.followMove();
    cursor.goBackTo(firstEpoch);
    restoreListeners();
    return true;
  }

  /** Leaves the evaluators with the sums of all the workers. */
  private void validate(Dataset validation) throws IOException, TranslateException {
    if (validation != null && inCluster && sums.areAllAddable()) {
      validateShare(validation);
      return;
    }
    EasyTrain.evaluateDataset(trainer, validation);
    if (inCluster) {
      sums.set(sums.addUp(run.collectives()));
    }
  }

  /** A worker that is lost takes its sums with it, so the rest then validate its share as well. */
  private void validateShare(Dataset validation) throws IOException, TranslateException {
    DataPositions data = run.progress.data;
    Dealer dealer = data.newValidationDealer();
    Iterator<Batch> batches =
        EpochSource.of(validation, trainer.getManager(), executor, run.options.spec.getSeed())
            .open(dealer);
    double[] totals;
    do {
      while (batches.hasNext()) {
        try (Batch batch = batches.next()) {
          EasyTrain.validateBatch(trainer, batch);
        }
      }
      totals = sums.addUp(run.collectives());
      dealer.reseat(data.present());
    } while (!dealer.owed().isEmpty());
    sums.set(totals);
  }

  private void endEpoch(String stopped) {
    // The listeners clear it.
    double metric =
        plan.metric == null
            ? 0
            : plan.metric.getAccumulator(EvaluatorTrainingListener.VALIDATE_EPOCH);
    EarlyStoppedException stop = null;
    try {
      trainer.notifyListeners(listener -> listener.onEpoch(trainer));
    } catch (EarlyStoppedException e) {
      stop = e;
    }
    // A checkpoint that another worker calls for must find this epoch ended on all or on none.
    synchronized (run.state) {
      if (inCluster
          && run.collectives().sum("deciding whether to stop", stop == null ? 0 : 1)[0] > 0
          && stop == null) {
        stop = new EarlyStoppedException(cursor.nextEpoch(), "another worker has stopped early");
      }
      if (stop != null) {
        remembered.put(stopped, (double) stop.getStopEpoch());
      }
      cursor.finishEpoch();
      if (run.options.saves()) {
        sums.save(remembered);
        ListenerState.save(trainer, remembered);
      }
      run.markBoundary();
      if (plan.metric != null) {
        run.keepIfBest(metric, plan.lowerIsBetter);
      }
    }
    if (stop != null) {
      finish();
      throw stop;
    }
  }

  private void finish() {
    // A resumed program may pass through whole calls of fit on the way to its position.
    if (!run.progress.data.isOnItsWayBack()) {
      run.finish();
      run.parameters.writeBack();
    }
  }

  private void restoreListeners() {
    if (run.progress.takeListenersToRestore()) {
      sums.restore(remembered);
      ListenerState.restore(trainer, remembered);
    }
  }
}
