package dev.gradwire;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.logOf;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.metric.Metric;
import ai.djl.metric.Metrics;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Dataset;
import ai.djl.translate.Pipeline;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Digits;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

/** A pause is never shorter than it was asked to be, so these hold on any machine. */
class TimeReportTest {
  private static final int PAUSE = 100;

  private final Metrics metrics = new Metrics();

  @Test
  void slowDataIsNamedOnceAnEpochAndValidationIsNotPartOfIt() {
    try (Digits digits = Digits.mlp();
        Trainer trainer = digits.trainer(Digits.config(reporting().build()))) {
      trainer.setMetrics(metrics);
      Dataset training = slow(digits, 3, PAUSE);
      String log = logOf(() -> EasyTrain.fit(trainer, 2, training, slow(digits, 1, PAUSE / 2)));
      assertEquals(2, log.lines().filter(line -> line.contains(" steps of ")).count(), log);
      assertContains(log, "3 steps of ");
      assertContains(log, "Try optExecutorService()");
      assertEquals(6, metrics.getMetric("time_data").size());
      assertEach("time_data", PAUSE);
      assertEquals(0, metrics.mean("time_waiting"));
    }
  }

  @Test
  void slowPassesAreNamedUntilTheOptionIsOn() {
    for (boolean fast : new boolean[] {false, true}) {
      try (Digits digits =
          new Digits(Networks.mlp(12).add(x -> after(PAUSE, x)).add(Networks.mlp(10)))) {
        Trainer trainer = digits.trainer(Digits.config(reporting().optFastOperators(fast).build()));
        trainer.setMetrics(metrics);
        digits.train(trainer, 3);
        assertEquals(!fast, logOf(trainer::close).contains("Try optFastOperators(true)."));
        assertEach("time_forward", PAUSE);
        assertEach("time_backward", 1e-6);
        assertEach("time_step", 1e-6);
      }
    }
  }

  @Test
  void waitingForAnotherWorkerIsNotPartOfTheStep() throws Exception {
    String address;
    try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      address = "127.0.0.1:" + free.getLocalPort();
    }
    try (Digits first = Digits.mlp();
        Digits second = Digits.mlp()) {
      Trainer late = second.model.newTrainer(Digits.config(worker(1, address).build()));
      Trainer early = first.model.newTrainer(Digits.config(worker(0, address).build()));
      early.setMetrics(metrics);
      CompletableFuture<Void> other =
          CompletableFuture.runAsync(() -> train(second, late, 3 * PAUSE));
      assertContains(logOf(() -> train(first, early, 0)), "Try optCompression");
      other.get(1, TimeUnit.MINUTES);
      assertTrue(metrics.mean("time_waiting") > metrics.mean("time_step"));
    }
  }

  @Test
  void itChangesNoBitAndIsOffByDefault() {
    float[] expected;
    try (Digits digits = Digits.normalized();
        Trainer trainer = digits.trainer(Digits.config(Gradwire.listener()))) {
      trainer.setMetrics(metrics);
      expected = digits.train(trainer, 3);
      assertFalse(metrics.hasMetric("time_step"));
    }
    try (Digits digits = Digits.normalized()) {
      assertArrayEquals(expected, digits.train(Digits.config(reporting().build()), 3));
    }
  }

  private static void train(Digits digits, Trainer trainer, int pause) {
    try (trainer) {
      trainer.initialize(Digits.INPUT);
      for (int step = 0; step < 4; step++) {
        // DJL allows one gradient collector at a time.
        synchronized (TimeReportTest.class) {
          digits.backward(trainer);
        }
        after(pause, trainer).step();
      }
    }
  }

  private void assertEach(String name, double least) {
    List<Metric> all = metrics.getMetric(name);
    all.forEach(each -> assertTrue(each.getValue() >= least, each.toString()));
    assertFalse(all.isEmpty());
  }

  private static Gradwire.Builder reporting() {
    return Gradwire.builder().optTimeReport(true);
  }

  private static Gradwire.Builder worker(int rank, String address) {
    return reporting().optCluster(Cluster.builder().setRank(rank, 2).optAddress(address).build());
  }

  private static Dataset slow(Digits digits, int batches, int pause) {
    return digits
        .dataset(batches * Digits.BATCH)
        .optPipeline(new Pipeline(array -> after(pause, array)))
        .build();
  }

  private static <T> T after(int millis, T result) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException e) {
      throw new IllegalStateException(e);
    }
    return result;
  }
}
