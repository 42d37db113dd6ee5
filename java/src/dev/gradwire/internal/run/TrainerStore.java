package dev.gradwire.internal.run;

import ai.djl.Device;
import ai.djl.metric.Metrics;
import ai.djl.ndarray.NDArray;
import ai.djl.nn.Parameter;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import dev.gradwire.internal.djl.SaveHook;
import dev.gradwire.internal.djl.TrainerFields;
import dev.gradwire.internal.djl.UnreachableField;
import dev.gradwire.internal.model.Placement;
import java.lang.ref.WeakReference;

/** Takes the place of a trainer's parameter store, the one object that sees a whole step. */
public final class TrainerStore extends ParameterStore {
  private final Trainer trainer;

  /** The trainer's manager holds it. A closed trainer must not keep the moments alive. */
  private final WeakReference<BlockRun> whileOpen;

  private TrainerStore(Trainer trainer, BlockRun optimizer) {
    super(trainer.getManager(), false);
    this.trainer = trainer;
    whileOpen = new WeakReference<>(optimizer);
  }

  /** Returns what the trainer's steps go to, or null if it still has DJL's own store. */
  public static BlockRun installedIn(Trainer trainer) {
    try {
      ParameterStore store = TrainerFields.storeOf(trainer);
      return store instanceof TrainerStore ? ((TrainerStore) store).optimizer() : null;
    } catch (UnreachableField e) {
      return null; // No other can have been put there, and installing one says why.
    }
  }

  /** Sends the trainer's steps to {@code optimizer}, which then closes with the trainer. */
  public static void install(Trainer trainer, TrainerFields fields, BlockRun optimizer) {
    // Not on onTrainingEnd, which programs fire by hand, or never.
    trainer.getManager().attachUncappedInternal("gradwire", optimizer);
    optimizer.state.keepWhileOpen(trainer.getModel().getNDManager());
    AutoCloseable saving = SaveHook.add(trainer.getModel(), optimizer.saverOf(trainer.getModel()));
    trainer.getManager().attachUncappedInternal("gradwire-saving", saving);
    Placement placement = optimizer.placement;
    fields.replace(
        new TrainerStore(trainer, optimizer), placement.devices, placement.loader != null);
  }

  private BlockRun optimizer() {
    BlockRun optimizer = whileOpen.get();
    if (optimizer == null) {
      throw BlockRun.closedAlready();
    }
    return optimizer;
  }

  @Override
  public NDArray getValue(Parameter parameter, Device device, boolean training) {
    if (parameter == null) {
      return null; // An optional parameter that the block lacks.
    }
    BlockRun optimizer = optimizer();
    if (!optimizer.begun) {
      // A TorchScript module does not ask for its parameters, so it may have run already.
      optimizer.begin(optimizer.parameters.hasModules() && !isInitializing());
    }
    if (training) {
      optimizer.noteTraining(TrainerStore::isInitializing);
    }
    return optimizer.parameters.value(parameter, device);
  }

  private static boolean isInitializing() {
    return StackWalker.getInstance()
        .walk(
            frames ->
                frames.anyMatch(
                    frame ->
                        frame.getClassName().equals(Trainer.class.getName())
                            && frame.getMethodName().equals("initialize")));
  }

  @Override
  public void updateAllParameters() {
    BlockRun optimizer = optimizer();
    optimizer.step("");
    // The trainer adds the time itself, as "step".
    Metrics metrics = trainer.getMetrics();
    if (metrics == null) {
      return;
    }
    optimizer.times.addTo(metrics);
    if (optimizer.options.measuresGradients()) {
      optimizer.takeNorms(norm -> metrics.addMetric("gradient_norm", norm));
      metrics.addMetric("skipped_steps", optimizer.progress.skippedSteps);
    }
    if (optimizer.options.exchanges()) {
      metrics.addMetric("bytes_up", optimizer.traffic().getUp());
      metrics.addMetric("bytes_down", optimizer.traffic().getDown());
    }
  }

  @Override
  public void sync() {
    BlockRun optimizer = whileOpen.get();
    if (optimizer != null) {
      optimizer.parameters.writeBack();
    }
  }
}
