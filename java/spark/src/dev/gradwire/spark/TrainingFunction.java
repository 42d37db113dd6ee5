package dev.gradwire.spark;

import ai.djl.Model;
import dev.gradwire.Cluster;
import java.io.Serializable;
import java.util.Iterator;

/**
 * What each worker does. Spark sends it to the executors, and runs it again after a failure.
 *
 * @param <T> the type of the RDD's records
 */
@FunctionalInterface
public interface TrainingFunction<T> extends Serializable {
  /**
   * Trains on one partition. These records are the worker's own, so they need neither {@code
   * Gradwire.fit} nor {@code Gradwire.shard}, which would share them out again.
   *
   * @param records the partition
   * @param cluster for {@code Gradwire.Builder.optCluster}
   * @return the model, still open but with its trainer closed. The caller closes it.
   * @throws Exception whatever goes wrong, which fails the stage
   */
  Model train(Iterator<T> records, Cluster cluster) throws Exception;
}
