package dev.gradwire.bench;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import ai.djl.util.RandomUtils;
import dev.gradwire.bench.TrainingWorker.Side;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/**
 * An ordinary DJL program, which fine-tunes what fortunes.py has written for one epoch. It answers
 * with the seconds of that, and the percentage of the test texts that it gets wrong.
 */
final class EpochWorker {
  private static final int BATCH = 32;

  private EpochWorker() {}

  static List<String> command(Side side, boolean hugePages, Path texts, int seed) {
    return Machine.java(
        EpochWorker.class,
        List.of(Machine.hugePages(hugePages)),
        side.name(),
        texts.toString(),
        Integer.toString(seed));
  }

  public static void main(String[] args) throws IOException, TranslateException {
    Machine.flushDenormals();
    // So that the accuracy is that of bfloat16 on any processor.
    System.setProperty("gradwire.emulateBfloat16", "true");
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
            .optOptimizer(Optimizer.adam().optLearningRateTracker(Tracker.fixed(2e-4f)).build())
            .addEvaluator(new Accuracy())
            .addTrainingListeners(new EvaluatorTrainingListener());
    Side.valueOf(args[0]).listeners().forEach(config::addTrainingListeners);
    try (Model model = Model.newInstance("minilm")) {
      Workload.MINILM.addTo(model);
      NDList arrays = NDList.decode(model.getNDManager(), Files.readAllBytes(Path.of(args[1])));
      try (Trainer trainer = model.newTrainer(config)) {
        trainer.initialize(new Shape(BATCH, arrays.get("train").size(1)));
        Engine.getInstance().setRandomSeed(Integer.parseInt(args[2]));
        RandomUtils.RANDOM.setSeed(Integer.parseInt(args[2]));
        long start = System.nanoTime();
        EasyTrain.fit(trainer, 1, dataset(arrays, "train"), null);
        double seconds = (System.nanoTime() - start) / 1e9;
        EasyTrain.evaluateDataset(trainer, dataset(arrays, "test"));
        trainer.notifyListeners(listener -> listener.onEpoch(trainer));
        float accuracy = trainer.getTrainingResult().getValidateEvaluation("Accuracy");
        System.out.println(seconds + " " + 100 * (1 - accuracy));
      }
    }
  }

  private static Dataset dataset(NDList arrays, String part) {
    return new ArrayDataset.Builder()
        .setData(arrays.get(part))
        .optLabels(arrays.get(part + "_labels"))
        .setSampling(BATCH, true)
        .build();
  }
}
