package dev.gradwire.examples;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.stream.Stream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;

/**
 * Spark's standalone cluster on this machine, with each executor in a JVM of its own. It needs no
 * installation of Spark, since executors get this JVM's class path and environment.
 */
final class LocalSpark implements AutoCloseable {
  final JavaSparkContext context;
  private final Path home = Files.createTempDirectory("spark");

  LocalSpark(int executors) throws IOException {
    this(executors, new SparkConf());
  }

  LocalSpark(int executors, SparkConf settings) throws IOException {
    // Spark's launcher looks for these two.
    Files.createDirectories(home.resolve("launcher/target/scala-2.13"));
    Files.createDirectories(home.resolve("jars"));
    System.setProperty("spark.testing", "true");
    System.setProperty("spark.test.home", home.toString());
    context =
        new JavaSparkContext(
            settings
                .setAppName("gradwire")
                .setMaster("local-cluster[" + executors + ",1,1024]")
                .set("spark.executor.extraClassPath", System.getProperty("java.class.path"))
                .set("spark.executorEnv.OMP_NUM_THREADS", "1")
                .set("spark.local.dir", home.toString())
                .set("spark.master.rest.enabled", "false")
                .set("spark.scheduler.minRegisteredResourcesRatio", "1")
                .set("spark.scheduler.maxRegisteredResourcesWaitingTime", "120s")
                .set("spark.cores.max", Integer.toString(executors))
                .set("spark.scheduler.barrier.maxConcurrentTasksCheck.interval", "2s")
                .set("spark.ui.enabled", "false"));
  }

  @Override
  public void close() throws IOException {
    try {
      context.close();
    } finally {
      deleteHome();
    }
  }

  private void deleteHome() throws IOException {
    try (Stream<Path> files = Files.walk(home)) {
      files.sorted(Comparator.reverseOrder()).forEach(each -> each.toFile().delete());
    }
  }
}
