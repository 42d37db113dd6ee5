package dev.gradwire;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.translate.TranslateException;
import ai.djl.util.Progress;
import java.io.IOException;
import java.util.Iterator;
import java.util.Objects;
import java.util.concurrent.ExecutorService;
import java.util.function.Function;

/** What {@link Gradwire#shard} returns. Each call of {@code getData} is the next epoch. */
final class ShardedDataset implements Dataset {
  private final Dataset dataset;

  /** Finds the run that reads through a manager, or null where Gradwire is not in use. */
  private final Function<NDManager, BlockOptimizer> runs;

  ShardedDataset(Dataset dataset, Function<NDManager, BlockOptimizer> runs) {
    this.dataset = unwrap(dataset);
    this.runs = runs;
  }

  static Dataset unwrap(Dataset dataset) {
    Objects.requireNonNull(dataset, "dataset");
    return dataset instanceof ShardedDataset ? ((ShardedDataset) dataset).dataset : dataset;
  }

  @Override
  public Iterable<Batch> getData(NDManager manager) throws IOException, TranslateException {
    return getData(manager, null);
  }

  @Override
  public Iterable<Batch> getData(NDManager manager, ExecutorService executor)
      throws IOException, TranslateException {
    BlockOptimizer run = runs.apply(manager);
    if (run == null) {
      return dataset.getData(manager, executor);
    }
    Iterator<Batch> batches = run.cursorFor(dataset).openNextEpoch(dataset, manager, executor);
    return () -> batches;
  }

  @Override
  public void prepare(Progress progress) throws IOException, TranslateException {
    dataset.prepare(progress);
  }
}
