package dev.gradwire.internal.run;

import ai.djl.Model;
import ai.djl.nn.Block;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.translate.TranslateException;
import dev.gradwire.EmaTask;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.data.DataPositions;
import dev.gradwire.internal.djl.CloseWatch;
import dev.gradwire.internal.djl.OptimizerSettings;
import dev.gradwire.internal.djl.SaveHook;
import dev.gradwire.internal.djl.UpdateCounts;
import dev.gradwire.internal.jni.Buffers;
import dev.gradwire.internal.jni.Collectives;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.ModelWords;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeHandle;
import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.internal.jni.Options;
import dev.gradwire.internal.jni.Update;
import dev.gradwire.internal.model.Freezing;
import dev.gradwire.internal.model.ParameterTable;
import dev.gradwire.internal.model.Placement;
import dev.gradwire.proto.Gathered;
import dev.gradwire.proto.RunEvent.Kind;
import dev.gradwire.proto.RunReport;
import dev.gradwire.proto.Traffic;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.concurrent.ExecutorService;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.DoubleConsumer;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One trainer's or optimizer's use of a block, from its start to its close. The contracts of its
 * step, finish, save and close are those of {@code BlockOptimizer}, its public face.
 *
 * <p>Safe for concurrent use: whatever changes it holds the step lock, which is {@link #state}.
 */
public final class BlockRun implements AutoCloseable {
  private static final Logger logger = LoggerFactory.getLogger(BlockRun.class);

  final BlockState state;
  private final Optimizer optimizer;
  public final Options options;
  public final Placement placement;
  private final Updater updater;
  private final CloseWatch watch;
  public final ParameterTable parameters;
  private final Freezing freezing;
  private final NativeRun run;
  private final NativeHandle tuning;
  public final TimeReport times;
  public final RunProgress progress;
  private final DeferredSteps deferred;
  private final EmaLoan ema;
  private final Consumer<BlockRun> onClose;

  /** Each is null in a run whose options do not need it. */
  private final Resumer resumer;

  private final RunEvents events;
  private final ExitHook exitHook;

  /** Null without a trainer. */
  private ModelSaver saver;

  /** See {@link Updater#findLostMoments}. A job takes them away as it starts. */
  private Update lostBeforeJob;

  volatile boolean begun;
  private volatile boolean stepped;
  private boolean stepping;
  private boolean closed;

  public BlockRun(
      Block block,
      Optimizer optimizer,
      Options options,
      Placement placement,
      DataPositions data,
      Consumer<BlockRun> onClose) {
    boolean saves = options.saves();
    if (saves || options.exchanges()) {
      OptimizerSettings.require(
          optimizer, saves ? "Checkpoints need" : "Compression and clusters need");
    }
    this.optimizer = optimizer;
    this.options = options;
    this.placement = placement;
    this.onClose = onClose;
    begun = !saves && !options.measuresGradients();
    state = BlockState.of(block);
    watch = new CloseWatch(state, () -> logFailure(this::leave));
    parameters = new ParameterTable(block, placement, state, watch, this::markLoaded);
    if (saves) {
      parameters.keepGraphs();
    }
    freezing = new Freezing(parameters);
    progress = new RunProgress(data);
    updater = state.acquire(optimizer);
    Supplier<ModelWords> model = () -> parameters.model(updater.worker);
    try {
      run =
          new NativeRun(
              updater.worker,
              options.spec,
              begun ? Buffers::new : parameters::buffers,
              options.exchanges() ? model : null);
    } catch (RuntimeException e) {
      state.release(optimizer);
      throw e;
    }
    tuning = options.tuning.apply();
    times =
        options.tuning.reportsTime
            ? new TimeReport(tuning, new TimeAdvice(options, optimizer, placement))
            : TimeReport.off();
    deferred = new DeferredSteps(run, progress);
    ema = new EmaLoan(run, parameters, updater.worker);
    events =
        saves || options.exchanges()
            ? new RunEvents(
                options, run, model, new UpdateCounts(optimizer), progress, freezing, deferred)
            : null;
    resumer = events == null ? null : new Resumer(events, state);
    // In a cluster every wait has a deadline of its own, and the others may train on for long.
    long exitMillis = options.inCluster() ? Long.MAX_VALUE : options.spec.getTimeoutMillis();
    exitHook = saves || options.inCluster() ? new ExitHook(this::atExit, exitMillis) : null;
  }

  /** Takes the name of one among several optimizers, or an empty one. */
  public void step(String name) {
    synchronized (state) {
      checkOpen();
      times.beforeStep();
      deferred.beforeStep();
      begin(true);
      checkNotInterrupted();
      checkNotOverwritten();
      List<Update> updates = updater.trainable(name, parameters);
      run.isLastTurn = updater.isLast(name);
      if (!stepped) {
        checkSomeGradientExists(updates);
        checkHasMoments(updates);
      }
      if (resumer != null) {
        resumer.checkData();
        freezing.observe();
      }
      if (saver != null) {
        saver.beforeStep();
      }
      if (events == null) {
        apply(updates);
      } else {
        events.step(() -> apply(updates));
      }
      times.afterStep();
      deferred.reportRefusal();
    }
  }

  /** Has the steps of {@code steps} take the mean of so many batches. */
  void withMeanOf(double batches, Runnable steps) {
    run.batches = batches;
    try {
      steps.run();
    } finally {
      run.batches = 1;
    }
  }

  public void zeroGradients(String name) {
    synchronized (state) {
      checkOpen();
      for (Update each : updater.trainable(name, parameters)) {
        Native.broadcastAndClear(Native.utf8(each.name), Handles.of(each.name, each.weights));
      }
    }
  }

  /** Returns what the next step's loss must be multiplied by. */
  public double takeLossScale() {
    if (!options.spec.getScalesLoss()) {
      return 1;
    }
    synchronized (state) {
      checkOpen();
      deferred.catchUp();
      return run.takeLossScale();
    }
  }

  public String describeGroups() {
    synchronized (state) {
      checkOpen();
      return updater.describe(parameters);
    }
  }

  boolean keepsEma() {
    return updater.keepsEma();
  }

  /** The task runs without the step lock, so that the JVM can save and exit meanwhile. */
  public void withEma(EmaTask task) throws IOException, TranslateException {
    synchronized (state) {
      checkOpen();
      begin(false);
      updater.follow(parameters);
      ema.lend();
    }
    try {
      task.run();
    } finally {
      synchronized (state) {
        ema.takeBack();
      }
    }
  }

  /** An interrupt is how Spark cancels a task, and workers that keep in step never wait long. */
  private void checkNotInterrupted() {
    if (options.cluster != Options.ALONE && Thread.currentThread().isInterrupted()) {
      noteFailure();
      throw new GradwireException("this worker's thread was interrupted");
    }
  }

  public void finish() {
    synchronized (state) {
      checkOpen();
      ema.takeBack();
      // A resumed program passes through the calls that it has made before.
      if (events != null && !(options.exchanges() && progress.data.isOnItsWayBack())) {
        events.recordUserState();
        events.tellUnlessAtRest(NativeRun.event(Kind.FINISH));
      }
      deferred.catchUp();
      deferred.reportRefusal();
    }
  }

  public Traffic traffic() {
    return run.traffic;
  }

  public Optional<String> choice() {
    return Optional.of(run.choice).filter(spec -> !spec.isEmpty());
  }

  public OptionalDouble gradientNorm() {
    synchronized (state) {
      deferred.catchUp();
      return run.gradientNorm();
    }
  }

  /** Returns the progress once it has the last step, which a GPU may still be checking. */
  public RunProgress caughtUp() {
    if (run.isDeferred()) {
      synchronized (state) {
        deferred.catchUp();
      }
    }
    return progress;
  }

  void takeNorms(DoubleConsumer taker) {
    synchronized (state) {
      deferred.takeNorms(taker);
    }
  }

  public void saveCheckpoint() {
    synchronized (state) {
      checkCanSave();
      events.save();
    }
  }

  public boolean keepIfBest(double metric, boolean lowerIsBetter) {
    synchronized (state) {
      checkCanSave();
      // A resumed program passes through the calls that it has made before, with later weights.
      return !progress.data.isOnItsWayBack() && events.keepIfBest(metric, lowerIsBetter);
    }
  }

  private void checkCanSave() {
    checkOpen();
    if (!options.saves()) {
      throw new IllegalStateException("there is no checkpoint folder: set one with optCheckpoint");
    }
    begin(false);
    if (!begun) {
      throw new IllegalStateException("there is nothing to save until the block is initialized");
    }
  }

  @Override
  public void close() {
    synchronized (state) {
      if (closed) {
        return;
      }
      try {
        deferred.catchUp();
        leave();
        deferred.reportRefusal();
      } finally {
        closed = true;
        if (exitHook != null) {
          exitHook.cancel();
        }
        parameters.lookups.close();
        watch.stop();
        run.close();
        times.close();
        tuning.close();
        if (placement == Placement.IN_PLACE) {
          parameters.manager().ifPresent(state::keepWhileOpen);
        }
        state.release(optimizer);
        onClose.accept(this);
      }
    }
  }

  /** Resumes, and records the buffers as they are before any forward pass. */
  public void begin(boolean afterForward) {
    if (begun) {
      return;
    }
    synchronized (state) {
      checkOpen();
      boolean initialized = parameters.isInitialized();
      if (initialized) {
        updater.follow(parameters);
      }
      if (resumer != null && !resumer.hasStarted()) {
        if (options.inCluster()) {
          lostBeforeJob =
              updater.findLostMoments(parameters.model(updater.worker).arraysByName.values());
        }
        resumer.start(afterForward || !initialized);
        events.record(false);
        if (!options.exchanges()) {
          parameters.followUnlisted(updater.worker, this::claim);
        }
      }
      if (!afterForward) {
        markBuffers();
      }
      begun = initialized || afterForward;
    }
  }

  private void claim(ModelWords unlisted) {
    updater.follow(parameters);
    resumer.claim(unlisted);
  }

  /** Records the buffers of whatever is initialized, for a first step that is refused. */
  public void markBuffers() {
    synchronized (state) {
      parameters.scan();
      run.mark();
    }
  }

  /** Makes the present state the one that checkpoints save, as the end of a step does. */
  void markBoundary() {
    synchronized (state) {
      if (options.saves()) {
        markBuffers();
        events.record(true);
      }
    }
  }

  /** Does what the end of training calls for, which may have come by an exception. */
  public void end() {
    synchronized (state) {
      ema.takeBack();
      if (!closed && events != null) {
        events.end(false);
      }
      if (!closed) {
        deferred.catchUp();
        deferred.reportRefusal();
      }
    }
  }

  /** Notes a forward pass for training, unless {@code isInitializing} says that it is not one. */
  void noteTraining(BooleanSupplier isInitializing) {
    if (options.exchanges() && !events.midBatch && (stepped || !isInitializing.getAsBoolean())) {
      events.midBatch = true;
    }
  }

  /** Has closing count as a failure, unless a step or {@link #finish} comes first. */
  void noteFailure() {
    if (events != null) {
      events.failed = true;
    }
  }

  /** Returns whether this worker had lost its job between steps, and has joined it again. */
  boolean recover() {
    synchronized (state) {
      if (closed || !options.inCluster()) {
        return false;
      }
      RunReport report = events.tellUnlessAtRest(NativeRun.event(Kind.RECOVER));
      if (report.hasRun()) {
        resumer.follow(report);
        events.record(false);
      }
      return report.hasRun();
    }
  }

  public Collectives collectives() {
    return new Collectives(
        (purpose, payload) -> {
          synchronized (state) {
            Gathered all = options.gather(closed ? 0 : run.handle(), purpose, payload);
            if (!closed && options.inCluster()) {
              progress.data.afterMeeting(run.takeReport());
            }
            return all;
          }
        });
  }

  DataPositions.Cursor cursorFor(Dataset dataset) {
    begin(false);
    checkNotOverwritten();
    DataPositions.Cursor cursor = progress.data.cursorFor(dataset);
    if (options.saves() || options.inCluster()) {
      synchronized (state) {
        progress.data.splits.align(cursor.number, dataset, collectives());
      }
    }
    return cursor;
  }

  /** Returns the executor to load data on, given the one that the trainer shows. */
  ExecutorService loaderOr(ExecutorService shown) {
    return shown != null ? shown : placement.loader;
  }

  /** Returns what writes the trainer's model for {@code Model.save}. */
  SaveHook.Writer saverOf(Model model) {
    Supplier<ModelWords> tensors =
        options.exchanges() ? () -> parameters.model(updater.worker) : null;
    saver = new ModelSaver(model, state, run, parameters, tensors, ema);
    if (events != null) {
      events.afterFinish = saver::afterFinish;
    }
    return saver;
  }

  private void apply(List<Update> updates) {
    progress.forgetMove();
    stepping = true;
    try {
      updater.apply(run, updates, deferred);
    } finally {
      stepping = false;
      if (resumer != null) {
        resumer.follow(options.exchanges() ? run.takeReport() : null);
      }
    }
    stepped = true;
    progress.steps = run.steps() + (run.isDeferred() ? 1 : 0);
    progress.skippedSteps = run.skippedSteps();
  }

  private void checkHasMoments(List<Update> updates) {
    if (resumer == null || resumer.needsOwnMoments()) {
      Update lost = options.inCluster() ? lostBeforeJob : updater.findLostMoments(updates);
      if (lost != null) {
        throw Updater.momentsAreLost(lost);
      }
    }
  }

  private void checkNotOverwritten() {
    if (resumer != null) {
      synchronized (state) {
        resumer.checkNotOverwritten();
      }
    }
  }

  /** An array that a step finds replaced was assigned by the forward pass, and not loaded. */
  private void markLoaded(Update buffer) {
    if (!stepping && !closed) {
      run.amend(buffer);
    }
  }

  private void leave() {
    ema.takeBack();
    if (!closed && events != null) {
      events.leave(false, true);
    }
  }

  private void atExit() {
    if (options.inCluster()) {
      logFailure(() -> events.atExit(state, () -> logFailure(run::stop)));
      return;
    }
    synchronized (state) {
      if (!closed) {
        logFailure(() -> events.tellUnlessAtRest(NativeRun.event(Kind.EXIT)));
      }
    }
  }

  private static void logFailure(Runnable ending) {
    try {
      ending.run();
    } catch (GradwireException | IllegalStateException e) {
      logger.error("The last checkpoint was not saved, or the last exchange not made.", e);
    }
  }

  private void checkOpen() {
    if (closed) {
      throw closedAlready();
    }
  }

  static IllegalStateException closedAlready() {
    return new IllegalStateException("the trainer, its model or Gradwire has been closed");
  }

  private static void checkSomeGradientExists(List<Update> updates) {
    if (!Native.anyHasGradient(Handles.ofWeights(updates))) {
      throw new IllegalStateException(
          updates.isEmpty()
              ? "there is nothing to train: every parameter is frozen or uninitialized"
              : "no parameter has a gradient: call GradientCollector.backward on the loss before"
                  + " step()");
    }
  }
}
