package dev.gradwire.internal.run;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.translate.TranslateException;
import ai.djl.util.Progress;
import dev.gradwire.internal.data.DataPositions;
import dev.gradwire.internal.data.EpochSource;
import java.io.IOException;
import java.util.Iterator;
import java.util.Objects;
import java.util.concurrent.ExecutorService;
import java.util.function.Function;

/** What {@code Gradwire.shard} returns. Each call of {@code getData} is the next epoch. */
public final class ShardedDataset implements Dataset {
  private final Dataset dataset;

  /** Finds the run that reads through a manager, or null where Gradwire is not in use. */
  private final Function<NDManager, BlockRun> runs;

  public ShardedDataset(Dataset dataset, Function<NDManager, BlockRun> runs) {
    this.dataset = unwrap(dataset);
    this.runs = runs;
  }

  public static Dataset unwrap(Dataset dataset) {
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
    BlockRun run = runs.apply(manager);
    if (run == null) {
      return dataset.getData(manager, executor);
    }
    Iterator<Batch> batches = new Epoch(run, manager, run.loaderOr(executor));
    return () -> batches;
  }

  @Override
  public void prepare(Progress progress) throws IOException, TranslateException {
    dataset.prepare(progress);
  }

  /** The next epoch. It skips what the others have trained on while this worker was away. */
  private final class Epoch implements Iterator<Batch> {
    private final RunProgress progress;
    private final DataPositions.Cursor cursor;
    private final NDManager manager;
    private final ExecutorService executor;
    private final int number;
    private int moves;
    private Iterator<Batch> batches;

    Epoch(BlockRun run, NDManager manager, ExecutorService executor)
        throws IOException, TranslateException {
      this.manager = manager;
      this.executor = executor;
      progress = run.progress;
      cursor = run.cursorFor(dataset);
      number = cursor.nextEpoch();
      batches = open();
    }

    @Override
    public boolean hasNext() {
      if (progress.catchUp() != moves) {
        batches = EpochSource.unchecked(this::open);
      }
      return batches.hasNext();
    }

    @Override
    public Batch next() {
      return batches.next();
    }

    private Iterator<Batch> open() throws IOException, TranslateException {
      moves = progress.catchUp();
      cursor.goBackTo(number);
      return cursor.openNextEpoch(dataset, manager, executor);
    }
  }
}
