package dev.gradwire;

import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.listener.EarlyStoppingListener.EarlyStoppedException;
import ai.djl.translate.TranslateException;
import java.io.IOException;
import java.util.Iterator;
import java.util.Map;

/** {@code EasyTrain.fit}, for a run that may be resuming. */
final class Fit {
  private static final String STOPPED = "stopped/";

  private final Trainer trainer;
  private final BlockOptimizer run;
  private final Dataset training;
  private final DataPositions.Cursor cursor;
  private final Map<String, Double> remembered;

  Fit(Trainer trainer, BlockOptimizer run, Dataset training) {
    this.trainer = trainer;
    this.run = run;
    this.training = training;
    cursor = run.cursorFor(training);
    remembered = run.progress().listeners;
    if (run.progress().takeListenersToRestore()) {
      ListenerState.restore(trainer, remembered);
    }
  }

  void run(int epochs, Dataset validation) throws IOException, TranslateException {
    for (int epoch = 1; epoch <= epochs; epoch++) {
      String stopped = STOPPED + cursor.nextEpochName();
      boolean finished = cursor.nextEpochIsFinished();
      Iterator<Batch> batches =
          cursor.openNextEpoch(
              training, trainer.getManager(), trainer.getExecutorService().orElse(null));
      if (!finished) {
        train(batches);
        EasyTrain.evaluateDataset(trainer, validation);
        endEpoch(stopped);
      } else if (remembered.containsKey(stopped)
          && !ListenerState.listeners(trainer, EarlyStoppingListener.class).isEmpty()) {
        throw new EarlyStoppedException(
            remembered.get(stopped).intValue(), "the checkpoint's run stopped early here");
      }
    }
    run.finishSaving();
  }

  private void train(Iterator<Batch> batches) {
    while (batches.hasNext()) {
      try (Batch batch = batches.next()) {
        EasyTrain.trainBatch(trainer, batch);
        if (run.options().saves()) {
          ListenerState.saveSums(trainer, remembered);
        }
        trainer.step();
      }
    }
  }

  private void endEpoch(String stopped) {
    try {
      trainer.notifyListeners(listener -> listener.onEpoch(trainer));
    } catch (EarlyStoppedException e) {
      remembered.put(stopped, (double) e.getStopEpoch());
      markFinished();
      run.finishSaving();
      throw e;
    }
    markFinished();
  }

  private void markFinished() {
    cursor.finishEpoch();
    ListenerState.save(trainer, remembered);
    run.markBoundary();
  }
}
