package dev.gradwire.spark;

import java.security.SecureRandom;
import java.util.Base64;
import java.util.Objects;
import org.apache.spark.api.java.JavaRDD;
import scala.reflect.ClassTag;

/**
 * Runs a training function on each partition of an RDD, as the workers of one job.
 *
 * <pre>{@code
 * TrainedWeights weights = SparkTraining.train(records.repartition(4), (mine, cluster) -> {
 *   Model model = newModel(cluster.getDevice());
 *   config.addTrainingListeners(Gradwire.builder().optCluster(cluster).build());
 *   // Train as on one machine, close the trainer, and then
 *   return model;
 * });
 * weights.loadInto(modelOnTheDriver);
 * }</pre>
 */
public final class SparkTraining {
  private SparkTraining() {}

  /**
   * Trains in barrier mode, so Spark starts all the workers together and retries them together.
   * Each needs an executor of its own: set {@code spark.task.cpus} to {@code spark.executor.cores}.
   * The {@code GRADWIRE_TLS_} variables of an executor, or else of the driver, encrypt the traffic.
   *
   * @param <T> the type of the records
   * @param data one partition for each worker
   * @param function what each worker does
   * @return the first worker's parameters, which must fit in {@code spark.driver.maxResultSize}
   * @throws IllegalArgumentException if the RDD has no partitions
   */
  public static <T> TrainedWeights train(JavaRDD<T> data, TrainingFunction<T> function) {
    if (data.getNumPartitions() == 0) {
      throw new IllegalArgumentException("the RDD has no partitions, so there would be no workers");
    }
    byte[] secret = new byte[24];
    new SecureRandom().nextBytes(secret);
    WorkerTask<T> task =
        new WorkerTask<>(
            Objects.requireNonNull(function, "function"),
            Base64.getEncoder().encodeToString(secret));
    ClassTag<byte[]> bytes = ClassTag.apply(byte[].class);
    // Spark retries a barrier stage only if a shuffle follows it.
    return new TrainedWeights(
        data.rdd()
            .barrier()
            .mapPartitions(task, false, bytes)
            .toJavaRDD()
            .repartition(1)
            .collect());
  }
}
