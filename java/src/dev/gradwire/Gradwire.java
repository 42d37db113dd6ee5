package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.listener.DivergenceCheckTrainingListener;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.translate.TranslateException;
import com.google.protobuf.ByteString;
import dev.gradwire.internal.data.DataPositions;
import dev.gradwire.internal.data.Splits;
import dev.gradwire.internal.djl.ListenerState;
import dev.gradwire.internal.djl.TrainerFields;
import dev.gradwire.internal.djl.UnreachableField;
import dev.gradwire.internal.jni.Collectives;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.internal.jni.Tuning;
import dev.gradwire.internal.model.Placement;
import dev.gradwire.internal.run.BatchSteps;
import dev.gradwire.internal.run.BlockRun;
import dev.gradwire.internal.run.Fit;
import dev.gradwire.internal.run.FitPlan;
import dev.gradwire.internal.run.ShardedDataset;
import dev.gradwire.internal.run.TrainerStore;
import dev.gradwire.proto.RunSpec;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Puts Gradwire's native parameter server into a DJL {@code Trainer}.
 *
 * <pre>{@code
 * config.addTrainingListeners(Gradwire.listener());
 * }</pre>
 *
 * <p>One instance can serve several trainers, in turn or at once. It need not be closed: what it
 * holds for a trainer is freed when the model closes. Safe for concurrent use.
 */
public final class Gradwire extends TrainingListenerAdapter implements AutoCloseable {
  private static final Logger logger = LoggerFactory.getLogger(Gradwire.class);

  private final boolean optional;
  private final Options options;
  private final boolean resumeLaterTrainers;
  private final Set<BlockRun> open = ConcurrentHashMap.newKeySet();

  /** Once it is set, it is never null again. */
  private volatile BlockRun latest;

  private boolean closed;

  private Gradwire(boolean optional, Builder from) {
    options =
        new Options(
            from.toSpec(),
            from.cluster,
            new Tuning(from.tensorCache, from.fastOperators, from.mixedPrecision, from.timeReport),
            from.allowDataChange,
            from.ownDataPosition);
    resumeLaterTrainers = from.resumeLaterTrainers;
    this.optional = optional;
  }

  /**
   * Returns a listener with no options. Where Gradwire cannot run, as on another platform, another
   * engine or a DJL whose private fields differ, it logs why and leaves DJL's own parameter server
   * in place.
   *
   * @return a new listener
   */
  public static Gradwire listener() {
    return new Gradwire(true, builder());
  }

  /**
   * Returns a builder. What it builds throws where Gradwire cannot run.
   *
   * @return a new builder
   */
  public static Builder builder() {
    return new Builder();
  }

  /**
   * Replaces the trainer's parameter server. DJL calls this; a repeat does nothing.
   *
   * @param trainer the trainer that is being constructed
   */
  @Override
  public void onTrainingBegin(Trainer trainer) {
    BlockRun installed = TrainerStore.installedIn(trainer);
    if (installed != null) {
      if (!optional && installed.options != options) {
        throw new IllegalStateException(
            "this trainer has two Gradwire listeners. Keep the one with the options.");
      }
      return;
    }
    try {
      NativeLoader.load(trainer.getManager().getEngine());
    } catch (GradwireException e) {
      fallBack(e);
      return;
    }
    try {
      install(trainer);
    } catch (UnreachableField e) {
      fallBack(e);
    }
  }

  private void fallBack(GradwireException reason) {
    if (!optional) {
      throw reason;
    }
    logger.warn("{} Training goes on with DJL's own parameter server.", reason.getMessage());
  }

  private void install(Trainer trainer) {
    TrainerFields fields = new TrainerFields(trainer);
    Optimizer optimizer = fields.optimizer();
    Placement placement = Placement.of(trainer, options.cluster, options.cluster::ownAmong);
    // This reads the optimizer's fields, so the trainer must not change until it has returned.
    BlockRun opened = open(trainer.getModel().getBlock(), optimizer, placement);
    TrainerStore.install(trainer, fields, opened);
    if (options.measuresGradients()) {
      opened.markBuffers(); // A TorchScript module may run before anything else tells us.
    }
    if (options.spec.getSkipNonFinite()
        && !ListenerState.listeners(trainer, DivergenceCheckTrainingListener.class).isEmpty()) {
      logger.warn(
          "DivergenceCheckTrainingListener throws on a NaN loss before Gradwire can skip the step."
              + " Leave it out, or optSkipNonFinite will do little.");
    }
  }

  /**
   * Gives the trained weights to a model that lies on none of the trainer's devices, so that later
   * listeners can use it. DJL calls this.
   *
   * @param trainer the trainer whose epoch has ended
   */
  @Override
  public void onEpoch(Trainer trainer) {
    BlockRun installed = TrainerStore.installedIn(trainer);
    if (installed != null) {
      installed.parameters.writeBack();
      installed.times.log();
    }
  }

  /**
   * Keeps validation out of the time that {@link Builder#optTimeReport} counts for the data. DJL
   * calls this.
   *
   * @param trainer the trainer that has validated a batch
   * @param batch the batch
   */
  @Override
  public void onValidationBatch(Trainer trainer, BatchData batch) {
    BlockRun installed = TrainerStore.installedIn(trainer);
    if (installed != null) {
      installed.times.skip();
    }
  }

  /**
   * Does what {@link #finish} does. DJL calls this as the trainer closes. In a cluster, a trainer
   * that closes in the middle of a batch or of a sharded epoch has failed, and the others are told
   * so.
   *
   * @param trainer the trainer that is closing
   * @throws GradwireException if a checkpoint could not be written
   */
  @Override
  public void onTrainingEnd(Trainer trainer) {
    BlockRun installed = TrainerStore.installedIn(trainer);
    if (installed == null) {
      return;
    }
    try {
      installed.end();
      installed.parameters.writeBack();
    } catch (RuntimeException e) {
      // The exception cuts the trainer's own close short, which would leave the folder locked.
      try (installed) {
        throw e;
      }
    }
  }

  /**
   * Trains as {@code EasyTrain.fit} does, shuffling from the seed. A resumed run skips its finished
   * epochs, with their validation and listeners, and goes on in the middle of the next. In a
   * cluster both sets are dealt among the workers that are there, evaluators cover them all, and
   * all stop together. It ends with {@link #finish}.
   *
   * @param trainer a trainer that has this listener
   * @param epochs the number of epochs, counting any that a checkpoint has finished
   * @param trainingSet the data to train on
   * @param validationSet the data to validate on after each epoch, or null
   * @throws IOException if the data cannot be read
   * @throws TranslateException if the data cannot be processed
   */
  public void fit(Trainer trainer, int epochs, Dataset trainingSet, Dataset validationSet)
      throws IOException, TranslateException {
    fit(trainer, epochs, trainingSet, validationSet, FitOptions.defaults());
  }

  /**
   * Does the same, with options.
   *
   * @param trainer a trainer that has this listener
   * @param epochs the number of epochs, counting any that a checkpoint has finished
   * @param trainingSet the data to train on
   * @param validationSet the data to validate on after each epoch, or null
   * @param how how to step and validate
   * @throws IOException if the data cannot be read
   * @throws TranslateException if the data cannot be processed
   */
  public void fit(
      Trainer trainer, int epochs, Dataset trainingSet, Dataset validationSet, FitOptions how)
      throws IOException, TranslateException {
    Dataset training = ShardedDataset.unwrap(trainingSet);
    BlockRun installed = TrainerStore.installedIn(Objects.requireNonNull(trainer, "trainer"));
    boolean needsOwn = !optional || (installed == null && how != FitOptions.defaults());
    if (needsOwn && (installed == null || installed.options != options)) {
      throw new IllegalArgumentException(
          "this trainer does not have this listener: add it with addTrainingListeners");
    }
    if (installed == null) {
      EasyTrain.fit(trainer, epochs, training, validationSet);
    } else {
      FitPlan plan =
          new FitPlan(trainer, how.accumulation, how.validatesEma, how.metric, how.lowerIsBetter);
      new Fit(trainer, installed, plan, training)
          .run(epochs, validationSet == null ? null : ShardedDataset.unwrap(validationSet));
    }
  }

  /**
   * Returns a view of the data for a training loop of one's own. Each iteration over it is the next
   * epoch, shuffled from the seed, of which each worker that is there gets the same number of
   * batches. In a resumed run the finished epochs are empty and the next starts where it stopped,
   * so the loop counts its epochs from 0 as always.
   *
   * @param dataset any data set
   * @return the view
   */
  public Dataset shard(Dataset dataset) {
    return new ShardedDataset(dataset, this::runReadingThrough);
  }

  /**
   * Splits a data set into random parts, in a way that only the seed decides.
   *
   * @param dataset the data set
   * @param ratio the relative size of each part
   * @return the parts
   * @throws IOException if the data cannot be read
   * @throws TranslateException if the data cannot be processed
   */
  public RandomAccessDataset[] randomSplit(RandomAccessDataset dataset, int... ratio)
      throws IOException, TranslateException {
    dataset.prepare();
    return Splits.seeded(dataset, ratio, options.spec.getSeed());
  }

  /**
   * Saves the trainer or optimizer that began last, as {@link BlockOptimizer#saveCheckpoint} does.
   */
  public void saveCheckpoint() {
    requireLatest().saveCheckpoint();
  }

  /**
   * Saves a checkpoint if a metric beats the best so far, and keeps it for {@link
   * Checkpoints#withBest}. In a cluster every worker must call it, and the first one's metric
   * counts.
   *
   * @param metric of the model as it is. A NaN is never the best
   * @param lowerIsBetter true for a loss, and false for an accuracy
   * @return whether it is the best
   */
  public boolean keepIfBest(double metric, boolean lowerIsBetter) {
    return requireLatest().keepIfBest(metric, lowerIsBetter);
  }

  /**
   * Sets the program's own state, which the next step, end of an epoch, save or {@link #finish}
   * records for checkpoints. Closing does not, since an exception may have cut a batch short. In a
   * cluster each worker has its own.
   *
   * @param state at most 1 MiB, and at most 8 MiB divided by the number of workers
   */
  public void setUserState(byte[] state) {
    // The workers' states travel in one message.
    int most = Math.min(1 << 20, (8 << 20) / options.cluster.getWorldSize());
    Builder.require(
        state.length <= most, "a user's state may have at most " + most + " bytes", state.length);
    requireLatest().progress.userState = ByteString.copyFrom(state);
  }

  /**
   * Returns that state. Once the trainer is initialized, it is that of any checkpoint.
   *
   * @return a copy, which is empty if none has been set
   */
  public byte[] getUserState() {
    return requireLatest().progress.userState.toByteArray();
  }

  /**
   * Gives the model the averages of its weights while a task runs, and then its own again. A
   * checkpoint that is saved meanwhile has its own.
   *
   * <pre>{@code
   * gradwire.withEma(() -> model.save(folder, "averaged"));
   * }</pre>
   *
   * @param task what to do with the averaged model
   * @throws GradwireException if the optimizer is not a {@link Recipe} that keeps an average
   * @throws IOException if the task does
   * @throws TranslateException if the task does
   */
  public void withEma(EmaTask task) throws IOException, TranslateException {
    requireLatest().withEma(task);
  }

  /**
   * Scales a loss, for a loop of one's own under {@link Builder#optLossScaling}.
   *
   * @param loss a loss
   * @return the loss to call {@code backward} on, which is the same one without that option
   */
  public NDArray scaleLoss(NDArray loss) {
    return options.spec.getScalesLoss()
        ? BatchSteps.scale(loss, requireLatest().takeLossScale())
        : loss;
  }

  /**
   * Says who got what. Call it once the trainer is initialized.
   *
   * @return a table of the parameters, with the kind, optimizer, rate, decay and codec of each
   */
  public String describeGroups() {
    return requireLatest().describeGroups();
  }

  /**
   * Ends training, which {@link #fit} and closing do by themselves: waits for the other workers,
   * saves a checkpoint if anything is unsaved, and makes one exact exchange that leaves all with
   * the same weights. A loop of one's own calls it before it predicts with the model; {@code
   * Model.save} needs no such call. Training may go on after it.
   */
  public void finish() {
    BlockRun optimizer = requireLatest();
    optimizer.finish();
    optimizer.parameters.writeBack();
  }

  /**
   * Returns the bytes that the last trainer's steps have sent and received.
   *
   * @return the counts, which are 0 with neither compression nor a cluster
   */
  public ByteCounts getBytes() {
    return latest == null ? ByteCounts.NONE : new ByteCounts(latest.traffic());
  }

  /**
   * Returns what {@link Compression#auto} has chosen. A run that is given it has the same bits.
   *
   * @return the settings, or nothing until a cluster has chosen them
   */
  public Optional<Compression> getChosenCompression() {
    return Optional.ofNullable(latest).flatMap(BlockRun::choice).map(Compression::parse);
  }

  /**
   * Returns this worker's place, which has its rank and its device.
   *
   * @return the cluster, or else one in which this worker is alone
   */
  public Cluster getCluster() {
    return options.cluster;
  }

  /**
   * Returns whether the last trainer has joined a job that was under way, as a restarted worker
   * does. It must then leave out any barrier, all-reduce or broadcast before its first step.
   *
   * @return false except with dedicated servers
   */
  public boolean hasJoinedLate() {
    return latest != null && latest.progress.joinedLate;
  }

  /**
   * Picks listeners that only worker 0 should have, such as those that log or save the model.
   *
   * @param listeners any listeners
   * @return those on worker 0. Elsewhere only an {@link EvaluatorTrainingListener}, such as the one
   *     among DJL's defaults, since the evaluators need every worker's batches
   */
  public TrainingListener[] onRankZero(TrainingListener... listeners) {
    return Arrays.stream(listeners)
        .filter(each -> options.cluster.getRank() == 0 || each instanceof EvaluatorTrainingListener)
        .toArray(TrainingListener[]::new);
  }

  /** Waits until every worker that is training has called this. No trainer need be open. */
  public void barrier() {
    collectives().barrier();
  }

  /**
   * Waits as {@link #barrier} does, and adds up the workers' values.
   *
   * @param values as many on each worker
   * @return the sums, with the same bits on every worker
   */
  public double[] allReduce(double... values) {
    return collectives().sum("in an all-reduce", values);
  }

  /**
   * Waits as {@link #barrier} does, and gives every worker the value of worker 0.
   *
   * @param value at most 8 MiB divided by the number of workers; ignored except on worker 0
   * @return worker 0's value
   */
  public byte[] broadcast(byte[] value) {
    return collectives()
        .broadcast(
            options.cluster.getRank() == 0 ? Objects.requireNonNull(value, "value") : new byte[0]);
  }

  /**
   * Returns an optimizer for a program that has no {@code Trainer}. If the block is initialized, it
   * has resumed from any checkpoint.
   *
   * @param block the block whose parameters train, each where its array is
   * @param optimizer one of DJL's optimizers, or a subclass, which works but is not accelerated
   * @return an object whose {@code step()} updates the block
   * @throws GradwireException if Gradwire cannot run here, or a setting is out of range
   */
  public BlockOptimizer newOptimizer(Block block, Optimizer optimizer) {
    NativeLoader.load();
    BlockRun opened = open(block, optimizer, Placement.IN_PLACE);
    try {
      if (opened.parameters.isInitialized()) {
        opened.begin(false);
      }
    } catch (RuntimeException e) {
      try (opened) {
        throw e;
      }
    }
    return new BlockOptimizer(opened);
  }

  /**
   * Starts a run of optimizers that take turns, as a GAN's do, with one checkpoint and one job.
   *
   * @return a builder to add them to
   */
  public BlockOptimizer.Builder newOptimizers() {
    return new BlockOptimizer.Builder(this);
  }

  /**
   * Returns the number of steps applied by the trainer or optimizer that began last. Once the
   * trainer is initialized, that counts the steps before a resume.
   *
   * @return the number of steps, or 0 if none has begun
   */
  public long getStep() {
    return latest == null ? 0 : latest.caughtUp().steps;
  }

  /**
   * Returns the number of that trainer's steps that were skipped as not finite.
   *
   * @return the number of steps, or 0 if none has begun
   */
  public long getSkippedSteps() {
    return latest == null ? 0 : latest.caughtUp().skippedSteps;
  }

  /**
   * Waits for steps in progress, saves what is unsaved, and makes later steps throw. May be called
   * again.
   *
   * @throws RuntimeException the first failure, with any others suppressed, once all is closed
   */
  @Override
  public void close() {
    synchronized (this) {
      closed = true;
    }
    RuntimeException failure = null;
    for (BlockRun each : open) {
      try {
        each.close();
      } catch (RuntimeException e) {
        if (failure == null) {
          failure = e;
        } else {
          failure.addSuppressed(e);
        }
      }
    }
    if (failure != null) {
      throw failure;
    }
  }

  private BlockRun runReadingThrough(NDManager manager) {
    return open.stream()
        .filter(each -> each.placement.manager == manager)
        .findAny()
        .orElseGet(() -> optional ? latest : requireLatest());
  }

  private Collectives collectives() {
    if (latest != null) {
      return latest.collectives();
    }
    NativeLoader.load();
    return new Collectives((purpose, payload) -> options.gather(0, purpose, payload));
  }

  private BlockRun requireLatest() {
    if (latest == null) {
      throw new IllegalStateException("no trainer or optimizer is using this Gradwire yet");
    }
    return latest;
  }

  private synchronized BlockRun open(Block block, Optimizer optimizer, Placement placement) {
    Objects.requireNonNull(block, "block");
    Objects.requireNonNull(optimizer, "optimizer");
    if (closed) {
      throw new IllegalStateException("this Gradwire has been closed");
    }
    if (options.inCluster() && !open.isEmpty()) {
      throw new IllegalStateException(
          "a cluster serves one trainer at a time: close the one before");
    }
    if (latest != null && options.saves() && !resumeLaterTrainers) {
      throw new GradwireException(
          "a second trainer would resume from the first one's checkpoints in "
              + options.checkpointFolder
              + ". Give each its own Gradwire and folder, or say optResumeLaterTrainers(true).");
    }
    // A trainer that goes on from the one before goes on in the data too.
    DataPositions data =
        latest != null && options.saves() ? latest.progress.data : new DataPositions(options);
    BlockRun opened = new BlockRun(block, optimizer, options, placement, data, open::remove);
    open.add(opened);
    latest = opened;
    return opened;
  }

  /**
   * Builds a {@link Gradwire}. A number out of range is an {@link IllegalArgumentException} at
   * once. Not safe for concurrent use.
   */
  public static final class Builder {
    private final RunSpec.Builder spec =
        RunSpec.newBuilder().setCheckFinite(true).setKeepCheckpoints(3);
    private Cluster cluster = Options.ALONE;
    private long tensorCache = 4L << 30;
    private boolean fastOperators;
    private boolean mixedPrecision;
    private boolean timeReport;
    private boolean allowDataChange;
    private boolean ownDataPosition;
    private boolean resumeLaterTrainers;

    /** Null for the defaults. */
    private Duration timeout;

    /** Null for no checkpoints. */
    private Path checkpointFolder;

    private Builder() {}

    /**
     * Scales each step's gradients, after the optimizer's rescaling, so that their norm together is
     * at most {@code maxNorm}. It implies {@link #optCheckFinite}.
     *
     * @param maxNorm above 0
     * @return this builder
     */
    public Builder optClipGlobalNorm(float maxNorm) {
      require(maxNorm > 0, "the norm to clip to must be above 0", maxNorm);
      spec.setClipGlobalNorm(maxNorm);
      return this;
    }

    /**
     * Refuses a step whose gradients hold a NaN or an infinity, or are too large to square. It
     * costs one more read of them, and a copy of the buffers.
     *
     * @param check whether to; true by default
     * @return this builder
     */
    public Builder optCheckFinite(boolean check) {
      spec.setCheckFinite(check);
      return this;
    }

    /**
     * Skips and counts steps whose gradients are not finite, instead of throwing.
     *
     * @param skip whether to; false by default
     * @return this builder
     */
    public Builder optSkipNonFinite(boolean skip) {
      spec.setSkipNonFinite(skip);
      return this;
    }

    /**
     * Multiplies the loss, so that small gradients survive in float16. The scale starts at 65,536.
     * A step that overflows is skipped and halves it, and 2,000 that do not double it. Train with
     * {@link Gradwire#fit}, or pass each loss through {@link Gradwire#scaleLoss}.
     *
     * @param scale whether to; false by default
     * @return this builder
     */
    public Builder optLossScaling(boolean scale) {
      spec.setScalesLoss(scale);
      return this;
    }

    /**
     * Has each step free all the gradients, where by default it frees only the large ones on the
     * CPU. An array from {@code getGradient()} that is still open is zeroed and reused as ever. But
     * one that is asked for between a step and the next backward pass is then zeros that belong to
     * no parameter, as it is before the first.
     *
     * @param release whether to; false by default
     * @return this builder
     */
    public Builder optReleaseGradients(boolean release) {
      spec.setReleaseGradients(release);
      return this;
    }

    /**
     * Sets how much idle memory the {@link TensorCache} may keep while a trainer is open. With
     * several, the largest limit holds.
     *
     * @param bytes the limit, or 0 to leave the engine's memory alone, that of the gradients too; 4
     *     GiB by default
     * @return this builder
     */
    public Builder optTensorCache(long bytes) {
      require(bytes >= 0, "the limit of the tensor cache must be at least 0", bytes);
      tensorCache = bytes;
      return this;
    }

    /**
     * Replaces some of the engine's operators for float32 on the CPU by faster ones, in the whole
     * process, while a trainer is open. They round otherwise and draw other random numbers, so the
     * weights differ from stock DJL's. A seed still gives the same bits each time.
     *
     * @param fast whether to; false by default
     * @return this builder
     */
    public Builder optFastOperators(boolean fast) {
      fastOperators = fast;
      return this;
    }

    /**
     * Computes large matrix products in bfloat16, on a processor or card that has it. The weights,
     * and all other arrays, stay float32. It implies {@link #optFastOperators}, and reaches as far.
     *
     * @param mixed whether to; false by default
     * @return this builder
     */
    public Builder optMixedPrecision(boolean mixed) {
      mixedPrecision = mixed;
      return this;
    }

    /**
     * Measures where the time goes. Each step adds that to the trainer's metrics, and each epoch
     * logs it in one line, with the option that would help most.
     *
     * @param report whether to; false by default
     * @return this builder
     */
    public Builder optTimeReport(boolean report) {
      timeReport = report;
      return this;
    }

    /**
     * Saves checkpoints in the background, at an interval and at the end, and resumes from the
     * newest.
     *
     * @param folder a folder for this run alone, which is created if need be. It is on the
     *     cluster's {@linkplain Cluster.Builder#optFileServer file server}, if there is one
     * @param everySteps the interval, or 0 to save only by hand and at the end
     * @return this builder
     */
    public Builder optCheckpoint(Path folder, int everySteps) {
      require(everySteps >= 0, "the steps between checkpoints must be at least 0", everySteps);
      checkpointFolder = Objects.requireNonNull(folder, "folder");
      spec.setCheckpointEverySteps(everySteps);
      return this;
    }

    /**
     * Sets how many checkpoints are kept.
     *
     * @param count at least 1; 3 by default
     * @return this builder
     */
    public Builder optKeepCheckpoints(int count) {
      require(count >= 1, "at least 1 checkpoint must be kept", count);
      spec.setKeepCheckpoints(count);
      return this;
    }

    /**
     * Resumes from a checkpoint whose optimizer had other settings. Its state is kept if the
     * algorithm is the same, and starts from zero if not.
     *
     * @param allow whether to; by default it is an error
     * @return this builder
     */
    public Builder optAllowOptimizerChange(boolean allow) {
      spec.setAllowOptimizerChange(allow);
      return this;
    }

    /**
     * Goes on from a checkpoint whose data was other than this run's, and does not compare the
     * workers' data. Other records are read from their first epoch. Another order goes on from the
     * saved position, so that epoch repeats some records and misses others.
     *
     * @param allow whether to; by default it is an error
     * @return this builder
     */
    public Builder optAllowDataChange(boolean allow) {
      allowDataChange = allow;
      return this;
    }

    /**
     * Says that the program finds its own place in the data when it resumes or joins late, as from
     * {@link Gradwire#getStep}. It is not needed with {@link Gradwire#fit} or {@link
     * Gradwire#shard}.
     *
     * @param own whether it does; by default such a run's first step is an error
     * @return this builder
     */
    public Builder optOwnDataPosition(boolean own) {
      ownDataPosition = own;
      return this;
    }

    /**
     * Lets each later trainer resume from the checkpoints of the one before, once that has closed.
     *
     * @param resume whether to; by default a second trainer is an error
     * @return this builder
     */
    public Builder optResumeLaterTrainers(boolean resume) {
      resumeLaterTrainers = resume;
      return this;
    }

    /**
     * Compresses what steps send. With no cluster they still go through the codecs, so that {@link
     * Gradwire#getBytes} shows what a cluster would send. It implies {@link #optCheckFinite}.
     *
     * @param compression what to send
     * @return this builder
     */
    public Builder optCompression(Compression compression) {
      spec.setCompression(Objects.requireNonNull(compression, "compression").toString());
      return this;
    }

    /**
     * Trains together with other processes. It implies {@link #optCheckFinite}.
     *
     * @param cluster this worker's place
     * @return this builder
     */
    public Builder optCluster(Cluster cluster) {
      this.cluster = Objects.requireNonNull(cluster, "cluster");
      return this;
    }

    /**
     * Sets the seed of the codecs, {@link Gradwire#fit}, {@link Gradwire#shard} and {@link
     * Gradwire#randomSplit}.
     *
     * @param seed 0 by default
     * @return this builder
     */
    public Builder optSeed(long seed) {
      spec.setSeed(seed);
      return this;
    }

    /**
     * Sets the longest wait for a checkpoint to be written and for a cluster to start, and the time
     * within which a dead worker, a dead server or a cut link is noticed.
     *
     * @param timeout by default 10 minutes for the waits, and 1 minute for the rest
     * @return this builder
     */
    public Builder optTimeout(Duration timeout) {
      require(timeout.toMillis() > 0, "the timeout must be at least 1 ms", timeout);
      this.timeout = timeout;
      return this;
    }

    /**
     * Loads the native library and returns the listener.
     *
     * @return a new listener
     * @throws GradwireException if Gradwire cannot run here, saying what was found and what is
     *     needed, or if the options do not go together
     */
    public Gradwire build() {
      NativeLoader.load();
      Native.checkRunSpec(toSpec().toByteArray());
      return new Gradwire(false, this);
    }

    private RunSpec toSpec() {
      spec.setLazyZeros(tensorCache > 0);
      spec.setCluster(cluster.spec).setTimeoutMillis(Duration.ofMinutes(10).toMillis());
      if (checkpointFolder != null) {
        spec.setCheckpointFolder(Cluster.nameOf(checkpointFolder, cluster.spec));
      }
      if (timeout != null) {
        spec.setTimeoutMillis(timeout.toMillis());
        spec.getClusterBuilder().setTimeoutMillis(timeout.toMillis());
      }
      return spec.build();
    }

    static void require(boolean condition, String rule, Object value) {
      if (!condition) {
        throw new IllegalArgumentException(rule + ", but was given " + value);
      }
    }
  }
}
