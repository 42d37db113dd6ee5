package dev.gradwire.examples;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.training.Trainer;
import dev.gradwire.Cluster;
import dev.gradwire.Gradwire;
import dev.gradwire.spark.SparkTraining;
import dev.gradwire.spark.TrainedWeights;
import dev.gradwire.testing.Child;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.FakeGpus;
import java.io.File;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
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
  void trafficIsEncryptedAsTheDriversAndTheExecutorsVariablesSay() throws Exception {
    ProcessBuilder driver = Child.java(TlsDriver.class);
    driver.command().addAll(1, ManagementFactory.getRuntimeMXBean().getInputArguments());
    Map.of("CA", "authority.pem", "CERT", "member.pem", "KEY", "member.key")
        .forEach(
            (name, file) ->
                driver
                    .environment()
                    .put(
                        "GRADWIRE_TLS_" + name,
                        Path.of("cc/testing", file).toAbsolutePath().toString()));
    String output = Child.run(driver);
    assertContains(output, "with the name localhost: trained");
    assertTrue(output.matches("(?s).*with the name elsewhere: .*TLS.*"), output);
  }

  @Test
  void workersTakeTheirOwnGpusAndEachJobHasItsOwnName() throws Exception {
    try (LocalSpark spark = new LocalSpark(2)) {
      List<String> names = new ArrayList<>();
      for (int job = 0; job < 2; job++) {
        Map<String, String> places = placesOfWorkers(spark, 2);
        assertEquals(Set.of("[gpu(0)]", "[gpu(1)]"), places.keySet());
        names.addAll(Set.copyOf(places.values()));
      }
      assertEquals(2, names.size());
      assertNotEquals(names.get(0), names.get(1));
    }
  }

  @Test
  void aWorkerTakesTheGpusThatSparkAssigns(@TempDir Path folder) throws Exception {
    Path script = folder.resolve("gpus");
    Files.writeString(script, "#!/bin/sh\necho '{\"name\":\"gpu\",\"addresses\":[\"1\",\"3\"]}'\n");
    assertTrue(script.toFile().setExecutable(true));
    SparkConf settings =
        new SparkConf().set("spark.worker.resource.gpu.discoveryScript", script.toString());
    for (String each : List.of("worker", "executor", "task")) {
      settings.set("spark." + each + ".resource.gpu.amount", "2");
    }
    try (LocalSpark spark = new LocalSpark(1, settings)) {
      assertEquals(Set.of("[gpu(1), gpu(3)]"), placesOfWorkers(spark, 1).keySet());
    }
  }

  /** Returns the job's name by the devices of each worker's trainer, on a machine of four GPUs. */
  private static Map<String, String> placesOfWorkers(LocalSpark spark, int workers) {
    JavaRDD<Integer> data = spark.context.parallelize(List.of(0, 1), workers);
    SparkTraining.train(
        data,
        (records, cluster) -> {
          FakeGpus.install(4);
          return trained(Cluster.builder().optDevices(Device.cpu()).build());
        });
    CollectionAccumulator<List<String>> places = spark.context.sc().collectionAccumulator();
    SparkTraining.train(
        data,
        (records, cluster) -> {
          Gradwire gradwire = Gradwire.builder().optCluster(cluster).build();
          try (Digits digits = Digits.mlp();
              Trainer trainer = digits.model.newTrainer(Digits.config(gradwire))) {
            places.add(List.of(Arrays.toString(trainer.getDevices()), cluster.getJobName()));
          }
          return trained(Cluster.builder().optDevices(Device.cpu()).build());
        });
    return places.value().stream()
        .collect(Collectors.toMap(each -> each.get(0), each -> each.get(1)));
  }

  private static Model trained(Cluster cluster) {
    Digits digits = Digits.mlp();
    Gradwire.Builder builder = Gradwire.builder().optTimeout(Duration.ofSeconds(60));
    digits.train(Digits.config(builder.optCluster(cluster).build()), 1);
    return digits.model;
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

  /** Gives its executors none of its own TLS variables, but a name for the certificate. */
  static final class TlsDriver {
    private TlsDriver() {}

    public static void main(String[] args) {
      for (String name : List.of("localhost", "elsewhere")) {
        SparkConf settings =
            new SparkConf()
                .set("spark.stage.maxConsecutiveAttempts", "1")
                .setExecutorEnv("GRADWIRE_TLS_NAME", name);
        List.of("CA", "CERT", "KEY")
            .forEach(each -> settings.setExecutorEnv("GRADWIRE_TLS_" + each, ""));
        try (LocalSpark spark = new LocalSpark(2, settings)) {
          Duration wait = Duration.ofSeconds(name.equals("localhost") ? 120 : 20);
          SparkTraining.train(
              spark.context.parallelize(List.of(0, 1), 2),
              (records, cluster) ->
                  trained(
                      cluster.toBuilder()
                          .optStartTimeout(cluster.getRank() == 0 ? Duration.ofMinutes(2) : wait)
                          .build()));
          System.out.println("with the name " + name + ": trained");
        } catch (Exception e) {
          System.out.println("with the name " + name + ": " + e.getMessage());
        }
      }
    }
  }
}
