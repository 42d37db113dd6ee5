package dev.gradwire;

import ai.djl.Device;
import ai.djl.ndarray.NDManager;
import ai.djl.training.Trainer;
import java.util.List;
import java.util.concurrent.ExecutorService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Where a trainer wants its replicas. */
final class Placement {
  /** No copies: each parameter trains where its own array is. */
  static final Placement IN_PLACE = new Placement(List.of(), null, null);

  private static final Logger logger = LoggerFactory.getLogger(Placement.class);

  final List<Device> devices;

  /** Owns the copies. */
  final NDManager manager;

  /** The trainer's executor, if it has been taken away and now only loads data. Otherwise null. */
  final ExecutorService loader;

  private Placement(List<Device> devices, NDManager manager, ExecutorService loader) {
    this.loader = loader;
    this.devices = devices;
    this.manager = manager;
  }

  /** By default DJL gives a trainer every GPU. This leaves it those that are the worker's own. */
  static Placement of(Trainer trainer, Cluster cluster) {
    List<Device> all = List.of(trainer.getManager().getEngine().getDevices());
    List<Device> own = cluster.ownAmong(all);
    if (all.equals(List.of(trainer.getDevices())) && !own.equals(all)) {
      logger.info("This is {}. Of the devices {}, it trains on {}.", cluster, all, own);
      new PrivateField(Trainer.class, "devices").set(trainer, own.toArray(new Device[0]));
    }
    return new Placement(
        List.of(trainer.getDevices()), trainer.getManager(), takeExecutor(trainer));
  }

  /**
   * With an executor, DJL's EasyTrain starts each device's pass on it, waits for none of them and
   * drops their exceptions. The step and the closing of the batch would race them.
   */
  private static ExecutorService takeExecutor(Trainer trainer) {
    ExecutorService executor = trainer.getExecutorService().orElse(null);
    if (executor == null || trainer.getDevices().length < 2) {
      return null;
    }
    logger.info(
        "The devices take their passes in turn, since DJL does not wait for those on an executor."
            + " Gradwire.fit and Gradwire.shard still load data on it.");
    new PrivateField(Trainer.class, "executorService").set(trainer, null);
    return executor;
  }
}
