package dev.gradwire;

import ai.djl.Device;
import ai.djl.metric.Metrics;
import ai.djl.ndarray.NDArray;
import ai.djl.nn.Parameter;
import ai.djl.training.ParameterServer;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.optimizer.Optimizer;
import java.lang.ref.WeakReference;

/** Takes the place of a trainer's parameter store, the one object that sees a whole step. */
final class TrainerStore extends ParameterStore {
  private final Trainer trainer;

  /** The trainer's manager holds it. A closed trainer must not keep the moments alive. */
  private final WeakReference<BlockOptimizer> whileOpen;

  private TrainerStore(Trainer trainer, BlockOptimizer optimizer) {
    super(trainer.getManager(), false);
    this.trainer = trainer;
    whileOpen = new WeakReference<>(optimizer);
  }

  /** Returns what the trainer's steps go to, or null if it still has DJL's own store. */
  static BlockOptimizer installedIn(Trainer trainer) {
    ParameterStore store = storeField().get(trainer, ParameterStore.class);
    return store instanceof TrainerStore ? ((TrainerStore) store).optimizer() : null;
  }

  /** Returns the optimizer of a trainer that still has DJL's own store. */
  static Optimizer optimizerOf(Trainer trainer) {
    ParameterServer server =
        new PrivateField(ParameterStore.class, "parameterServer")
            .get(storeField().get(trainer, ParameterStore.class), ParameterServer.class);
    return new PrivateField(server.getClass(), "optimizer").get(server, Optimizer.class);
  }

  /** Sends the trainer's steps to {@code optimizer}, which then closes with the trainer. */
  static void install(Trainer trainer, BlockOptimizer optimizer) {
    // Not on onTrainingEnd, which programs fire by hand, or never.
    trainer.getManager().attachUncappedInternal("gradwire", optimizer);
    optimizer.state().keepWhileOpen(trainer.getModel().getNDManager());
    trainer
        .getManager()
        .attachUncappedInternal(
            "gradwire-saving",
            SaveHook.add(trainer.getModel(), optimizer.saverOf(trainer.getModel())));
    // DJL's check refuses gradients that happen to sum to zero; BlockOptimizer has its own.
    new PrivateField(Trainer.class, "gradientsChecked").set(trainer, true);
    storeField().set(trainer, new TrainerStore(trainer, optimizer));
  }

  private BlockOptimizer optimizer() {
    BlockOptimizer optimizer = whileOpen.get();
    if (optimizer == null) {
      throw BlockOptimizer.closedAlready();
    }
    return optimizer;
  }

  private static PrivateField storeField() {
    return new PrivateField(Trainer.class, "parameterStore");
  }

  @Override
  public NDArray getValue(Parameter parameter, Device device, boolean training) {
    if (parameter == null) {
      return null; // An optional parameter that the block lacks.
    }
    BlockOptimizer optimizer = optimizer();
    if (!optimizer.hasBegun()) {
      // A TorchScript module does not ask for its parameters, so it may have run already.
      optimizer.begin(optimizer.parameters().hasModules() && !isInitializing());
    }
    if (training) {
      optimizer.noteTraining(TrainerStore::isInitializing);
    }
    return optimizer.parameters().value(parameter, device);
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
    BlockOptimizer optimizer = optimizer();
    optimizer.step();
    // The trainer adds the time itself, as "step".
    Metrics metrics = trainer.getMetrics();
    if (metrics != null && optimizer.options().measuresGradients()) {
      optimizer.getGradientNorm().ifPresent(norm -> metrics.addMetric("gradient_norm", norm));
      metrics.addMetric("skipped_steps", optimizer.getSkippedSteps());
    }
    if (metrics != null && optimizer.options().exchanges()) {
      metrics.addMetric("bytes_up", optimizer.getBytes().getUp());
      metrics.addMetric("bytes_down", optimizer.getBytes().getDown());
    }
  }

  @Override
  public void sync() {
    BlockOptimizer optimizer = whileOpen.get();
    if (optimizer != null) {
      optimizer.parameters().writeBack();
    }
  }
}
