package dev.gradwire.examples;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.translate.TranslateException;
import ai.djl.util.RandomUtils;
import dev.gradwire.Gradwire;
import java.io.IOException;

/** One of the demo's two trainings: an ordinary DJL program, with or without Gradwire. */
final class DemoRun implements AutoCloseable {
  private static final int SEED = 1;

  final String name;
  final Samples stepMillis = new Samples();
  final Samples epochSeconds = new Samples();
  double testPercent;

  private final Model model = Model.newInstance("demo");
  private final Trainer trainer;
  private final Dataset trainingSet;
  private final Dataset testSet;

  DemoRun(boolean useGradwire, DemoModel network, Images train, Images test, int batchSize) {
    name = useGradwire ? "Gradwire" : "stock DJL";
    model.setBlock(network.create(train.imageShape(), Math.max(train.classes(), test.classes())));

    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
            .optOptimizer(Optimizer.adam().build())
            .addEvaluator(new Accuracy())
            .addTrainingListeners(new EvaluatorTrainingListener());
    if (useGradwire) {
      config.addTrainingListeners(Gradwire.builder().optFastOperators(true).build());
    }
    trainer = model.newTrainer(config);
    Engine.getInstance().setRandomSeed(SEED);
    trainer.initialize(new Shape(batchSize).addAll(train.imageShape()));

    trainingSet = dataset(train, train.brightest(), batchSize);
    testSet = dataset(test, train.brightest(), batchSize);
  }

  /** Trains for an epoch, and then tests. */
  void epoch() throws IOException, TranslateException {
    // Both runs shuffle alike.
    RandomUtils.RANDOM.setSeed(SEED + epochSeconds.count());
    Engine.getInstance().setRandomSeed(SEED + epochSeconds.count());
    long start = System.nanoTime();
    for (Batch batch : trainer.iterateDataset(trainingSet)) {
      EasyTrain.trainBatch(trainer, batch);
      stepMillis.time(trainer::step);
      batch.close();
    }
    epochSeconds.add((System.nanoTime() - start) / 1e9);
    EasyTrain.evaluateDataset(trainer, testSet);
    trainer.notifyListeners(listener -> listener.onEpoch(trainer));
    testPercent = 100.0 * trainer.getTrainingResult().getValidateEvaluation("Accuracy");
  }

  @Override
  public void close() {
    trainer.close();
    model.close();
  }

  private Dataset dataset(Images images, int white, int batchSize) {
    return new ArrayDataset.Builder()
        .setData(images.pixels(model.getNDManager(), white))
        .optLabels(images.labels(model.getNDManager()))
        .setSampling(batchSize, true)
        .build();
  }
}
