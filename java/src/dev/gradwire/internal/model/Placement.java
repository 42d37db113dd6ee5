package dev.gradwire.internal.model;

import ai.djl.Device;
import ai.djl.ndarray.NDManager;
import ai.djl.training.Trainer;
import dev.gradwire.Cluster;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Where a trainer wants its replicas. */
public final class Placement {
  /** No copies: each parameter trains where its own array is. */
  public static final Placement IN_PLACE = new Placement(List.of(), null, null, false);

  private static final Logger logger = LoggerFactory.getLogger(Placement.class);

  public final List<Device> devices;

  /** Owns the copies. */
  public final NDManager manager;

  /** The trainer's executor, if it is taken away and only loads data. Otherwise null. */
  public final ExecutorService loader;

  /** Whether the trainer was given an executor, and so loads its data ahead. */
  public final boolean loadsAhead;

  private Placement(
      List<Device> devices, NDManager manager, ExecutorService loader, boolean loadsAhead) {
    this.loadsAhead = loadsAhead;
    this.loader = loader;
    this.devices = devices;
    this.manager = manager;
  }

  /**
   * By default DJL gives a trainer every GPU. This picks those that are the worker's own, as {@code
   * ownAmong} tells. It does not change the trainer.
   */
  public static Placement of(
      Trainer trainer, Cluster cluster, UnaryOperator<List<Device>> ownAmong) {
    List<Device> all = List.of(trainer.getManager().getEngine().getDevices());
    List<Device> own = ownAmong.apply(all);
    List<Device> devices = List.of(trainer.getDevices());
    if (all.equals(devices) && !own.equals(all)) {
      logger.info("This is {}. Of the devices {}, it trains on {}.", cluster, all, own);
      devices = own;
    }
    // With an executor, DJL's EasyTrain starts each device's pass on it, waits for none of them and
    // drops their exceptions. The step and the closing of the batch would race them.
    ExecutorService loader = devices.size() < 2 ? null : trainer.getExecutorService().orElse(null);
    if (loader != null) {
      logger.info(
          "The devices take their passes in turn, since DJL does not wait for those on an executor."
              + " Gradwire.fit and Gradwire.shard still load data on it.");
    }
    return new Placement(
        devices, trainer.getManager(), loader, trainer.getExecutorService().isPresent());
  }
}
