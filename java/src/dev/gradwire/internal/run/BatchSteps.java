package dev.gradwire.internal.run;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.training.EasyTrain;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.listener.TrainingListener.BatchData;
import java.util.concurrent.ConcurrentHashMap;

/** Runs the batches of one step after another, forward and backward. One thread uses it. */
public final class BatchSteps {
  private final Trainer trainer;
  private final BlockRun run;
  private int batches;
  private int firstRecords;

  /** Of the batches since the last step, in which the first counts as 1. */
  private double weight;

  BatchSteps(Trainer trainer, BlockRun run) {
    this.trainer = trainer;
    this.run = run;
  }

  /** A product that overflows does no harm, since only its gradient is used. */
  public static NDArray scale(NDArray loss, double factor) {
    return factor == 1 ? loss : loss.mul((float) factor);
  }

  /** Adds a batch's gradients, and returns how many batches the next step now has. */
  int add(Batch batch) {
    if (batches == 0) {
      firstRecords = batch.getSize();
    }
    // A loss is a mean, so that of a short batch must count for less.
    double share = firstRecords > 0 ? (double) batch.getSize() / firstRecords : 1;
    double factor = share * run.takeLossScale();
    if (factor == 1) {
      EasyTrain.trainBatch(trainer, batch);
    } else {
      trainScaled(batch, factor);
    }
    weight += share;
    return ++batches;
  }

  void step() {
    double total = weight;
    batches = 0;
    weight = 0;
    run.withMeanOf(total, trainer::step);
  }

  /** Listeners and evaluators see the loss as it is. */
  private void trainScaled(Batch batch, double factor) {
    BatchData seen = new BatchData(batch, new ConcurrentHashMap<>(), new ConcurrentHashMap<>());
    try (GradientCollector collector = trainer.newGradientCollector()) {
      for (Batch part : batch.split(trainer.getDevices(), false)) {
        NDList labels = part.getLabels();
        NDList output = trainer.forward(part.getData(), labels);
        long start = System.nanoTime();
        collector.backward(scale(trainer.getLoss().evaluate(labels, output), factor));
        trainer.addMetric("backward", start);
        seen.getLabels().put(labels.head().getDevice(), labels);
        seen.getPredictions().put(output.head().getDevice(), output);
      }
    }
    trainer.notifyListeners(listener -> listener.onTrainingBatch(trainer, seen));
  }
}
