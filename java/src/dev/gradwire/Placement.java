package dev.gradwire;

import ai.djl.Device;
import ai.djl.ndarray.NDManager;
import ai.djl.training.Trainer;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Where a trainer wants its replicas. */
final class Placement {
  /** No copies: each parameter trains where its own array is. */
  static final Placement IN_PLACE = new Placement(List.of(), null);

  private static final Logger logger = LoggerFactory.getLogger(Placement.class);

  final List<Device> devices;

  /** Owns the copies. */
  final NDManager manager;

  private Placement(List<Device> devices, NDManager manager) {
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
    return new Placement(List.of(trainer.getDevices()), trainer.getManager());
  }
}
