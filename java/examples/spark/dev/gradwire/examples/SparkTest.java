package dev.gradwire.examples;

import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.training.Trainer;
import dev.gradwire.Gradwire;
import dev.gradwire.spark.SparkTraining;
import dev.gradwire.spark.TrainedWeights;
import dev.gradwire.testing.Digits;
import java.io.File;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkException;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.util.CollectionAccumulator;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SparkTest {
  @Test
  void executorsTrainTogetherAndSparkRetriesThemAfterAFailure() throws Exception {
    List<float[]> rows = SparkExample.rows(Images.Part.TRAIN);
    try (LocalSpark spark = new LocalSpark(2)) {
      // Each worker sees only half the digits, and one has more batches than the other.
      JavaRDD<float[]> unlike =
          spark
              .context
              .parallelize(List.of(0, 1), 2)
              .flatMap(half -> rows.stream().filter(row -> (int) row[0] / 5 == half).iterator());
      CollectionAccumulator<Long> processes = spark.context.sc().collectionAccumulator();
      TrainedWeights weights =
          SparkTraining.train(
              unlike,
              (records, cluster) -> {
                // Before it has joined, so that the other is left waiting for it.
                if (cluster.getRank() == 1 && TaskContext.get().stageAttemptNumber() == 0) {
                  Thread.sleep(5000);
                  throw new ArithmeticException("a bad record");
                }
                processes.add(ProcessHandle.current().pid());
                return SparkExample.train(records, cluster);
              });
      assertEquals(2, Set.copyOf(processes.value()).size());
      assertFalse(processes.value().contains(ProcessHandle.current().pid()));
      double accuracy = SparkExample.accuracy(weights);
      assertTrue(accuracy > 0.8, "accuracy " + accuracy);
    }
  }

  @Test
  void aCancelledJobFreesItsExecutors(@TempDir Path folder) throws Exception {
    File trained = folder.resolve("trained").toFile();
    try (LocalSpark spark = new LocalSpark(2)) {
      CompletableFuture<?> endless =
          CompletableFuture.runAsync(
              () ->
                  SparkTraining.train(
                      spark.context.parallelize(List.of(0, 1), 2),
                      (records, cluster) -> {
                        try (Digits digits = Digits.mlp();
                            Trainer trainer =
                                digits.trainer(
                                    Digits.config(
                                        Gradwire.builder().optCluster(cluster).build()))) {
                          while (true) {
                            digits.train(trainer, 1);
                            trained.mkdir();
                          }
                        }
                      }));
      while (!trained.exists() && !endless.isDone()) {
        Thread.sleep(50);
      }
      spark.context.cancelAllJobs();
      assertRefused(ExecutionException.class, "cancelled", endless::get);
      assertEquals(
          2, spark.context.parallelize(List.of(0, 1), 2).countAsync().get(2, TimeUnit.MINUTES));
    }
  }

  @Test
  void workersThatShareAJvmAreRefused() {
    SparkConf settings = new SparkConf().set("spark.ui.enabled", "false");
    try (JavaSparkContext spark = new JavaSparkContext("local[2]", "test", settings)) {
      assertRefused(
          SparkException.class,
          "two workers share an executor",
          () ->
              SparkTraining.train(spark.parallelize(List.of(1, 2), 2), (records, cluster) -> null));
    }
  }
}
