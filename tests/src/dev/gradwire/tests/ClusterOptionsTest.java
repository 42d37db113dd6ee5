package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;

import dev.gradwire.Cluster;
import dev.gradwire.Gradwire;
import dev.gradwire.GradwireException;
import dev.gradwire.testing.Digits;
import java.io.InputStream;
import java.net.ConnectException;
import java.net.URI;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** Clusters that a program describes with the builder, and no variables. */
class ClusterOptionsTest {
  private final Processes job = new Processes();

  @AfterEach
  void killAll() {
    job.close();
  }

  @Test
  void aWorkerTrainsOnAServer() throws Exception {
    job.serve(0);
    Cluster.Builder served = Cluster.builder().optServers(job.servers.get(0));
    assertRefused(GradwireException.class, "token", () -> train(served));
    assertArrayEquals(train(Cluster.builder()), train(served.optToken(Processes.TOKEN)), 1e-6f);
  }

  @Test
  void aServerMustHaveTheNameThatWasAskedFor() throws Exception {
    String address = "127.0.0.1:" + job.port;
    ProcessBuilder serve = Processes.gradwire("serve", "--address", address);
    serve.environment().put("GRADWIRE_TLS_CERT", "cc/testing/member.pem");
    serve.environment().put("GRADWIRE_TLS_KEY", "cc/testing/member.key");
    job.start(serve).await("Serving on");
    Cluster.Builder cluster =
        Cluster.builder()
            .optServers(address)
            .optToken(Processes.TOKEN)
            .optTls(Path.of("cc/testing/authority.pem"));
    train(cluster.optServerName("localhost"));
    assertRefused(
        GradwireException.class, "TLS failed", () -> train(cluster.optServerName("elsewhere")));
  }

  @Test
  void aWorkerWaitsOnlySoLongForTheOthersToStart() {
    assertRefused(
        GradwireException.class,
        "worker 1 of 2 did not join within",
        () -> train(worker(0).optStartTimeout(Duration.ofMillis(200))));
  }

  @Test
  void listeningBeyondLoopbackMustBeAskedFor() {
    // This address is kept for examples, so no machine has it.
    Cluster.Builder cluster = worker(0).optBindHost("192.0.2.1");
    assertRefused(GradwireException.class, "anyone who can reach 192.0.2.1", () -> train(cluster));
    assertRefused(
        GradwireException.class, "must be worker 0's", () -> train(cluster.optInsecure(true)));
  }

  @Test
  void metricsAreServedAtThePortOfTheLocalRank() throws Exception {
    int port = Processes.freePort();
    Cluster.Builder cluster =
        worker(0).optLocalRank(3).optMetricsAddress("127.0.0.1:" + (port - 3));
    FutureTask<float[]> waiting = new FutureTask<>(() -> train(cluster));
    Thread thread = new Thread(waiting);
    thread.start();
    URL metrics = URI.create("http://127.0.0.1:" + port + "/metrics").toURL();
    String page = "";
    while (page.isEmpty() && !waiting.isDone()) {
      try (InputStream stream = metrics.openStream()) {
        page = new String(stream.readAllBytes(), StandardCharsets.UTF_8);
      } catch (ConnectException e) {
        Thread.sleep(50);
      }
    }
    thread.interrupt();
    assertRefused(ExecutionException.class, "interrupted", waiting::get);
    assertContains(page, "gradwire_");
  }

  @Test
  void settingsOutOfRangeAreRefused() {
    assertRefused(
        GradwireException.class,
        "minimum number of workers must be from 1 to 2, but is 3",
        () -> train(worker(0).optMinWorkers(3)));
    assertRefused(
        GradwireException.class,
        "timeouts must be at least 1 ms",
        () -> train(worker(0).optIdleTimeout(Duration.ZERO)));
    assertRefused(GradwireException.class, "workers, 2, but is 2", () -> train(worker(2)));
  }

  private Cluster.Builder worker(int rank) {
    return Cluster.builder().setRank(rank, 2).optAddress("127.0.0.1:" + job.port);
  }

  private static float[] train(Cluster.Builder cluster) {
    Gradwire.Builder builder = Gradwire.builder().optTimeout(Duration.ofSeconds(60));
    try (Gradwire gradwire = builder.optCluster(cluster.build()).build();
        Digits digits = Digits.mlp()) {
      return digits.train(Digits.config(gradwire), 3);
    }
  }
}
