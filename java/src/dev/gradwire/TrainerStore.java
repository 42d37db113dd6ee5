package dev.gradwire;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Parameter;
import ai.djl.training.ParameterServer;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.optimizer.Optimizer;

/**
 * Takes the place of a trainer's parameter store, which is the one object that sees a whole step.
 * It has no reference to the trainer or the model, so DJL's finalizers can still close those.
 */
final class TrainerStore extends ParameterStore {
  private final BlockOptimizer optimizer;

  private TrainerStore(NDManager manager, BlockOptimizer optimizer) {
    super(manager, false);
    this.optimizer = optimizer;
  }

  static boolean isInstalled(Trainer trainer) {
    return storeField().get(trainer, ParameterStore.class) instanceof TrainerStore;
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
    // DJL's check refuses gradients that happen to sum to zero; BlockOptimizer has its own.
    new PrivateField(Trainer.class, "gradientsChecked").set(trainer, true);
    storeField().set(trainer, new TrainerStore(trainer.getManager(), optimizer));
  }

  private static PrivateField storeField() {
    return new PrivateField(Trainer.class, "parameterStore");
  }

  @Override
  public NDArray getValue(Parameter parameter, Device device, boolean training) {
    // Blocks pass null for an optional parameter that they lack.
    return parameter == null ? null : optimizer.parameters().value(parameter, device);
  }

  @Override
  public void updateAllParameters() {
    optimizer.step();
  }

  @Override
  public void sync() {
    optimizer.parameters().writeBack();
  }
}
