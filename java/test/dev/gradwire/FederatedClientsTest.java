package dev.gradwire;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What federated clients keep, measure and hide. The model is one weight and one bias. */
class FederatedClientsTest {
  private static final ScalableModel MODEL =
      ScalableModel.of(widths -> Linear.builder().setUnits(1).build(), new Shape(1, 1));

  private final ExecutorService threads = Executors.newCachedThreadPool();

  @TempDir Path folder;

  @AfterEach
  void endClients() {
    threads.shutdownNow();
  }

  @Test
  void fedProxHoldsAnOrdinaryTrainerBack() throws Exception {
    for (boolean withGradwire : List.of(false, true)) {
      try (FederatedServer server =
          FederatedServer.builder(MODEL, FederatedOptions.builder(1).optProximal(0.5).build())
              .build()) {
        server.simulateRound(
            task -> {
              DefaultTrainingConfig config =
                  new DefaultTrainingConfig(Loss.l2Loss())
                      .optOptimizer(
                          Optimizer.sgd().setLearningRateTracker(Tracker.fixed(1)).build());
              if (withGradwire) {
                config.addTrainingListeners(Gradwire.listener());
              }
              try (Trainer trainer = task.getModel().newTrainer(config)) {
                for (int step = 0; step < 3; step++) {
                  try (GradientCollector collector = trainer.newGradientCollector()) {
                    collector.backward(
                        trainer
                            .forward(new NDList(trainer.getManager().ones(new Shape(1, 1))))
                            .head()
                            .sum());
                  }
                  trainer.step();
                }
              }
              task.report(1);
            });
        // The gradient is 1, and each step takes back half of the distance so far.
        assertEquals(-1.75, bias(server), 1e-6);
      }
    }
  }

  @Test
  void aClientKeepsItsLocalTensorsAndIsEvaluatedWithThem() throws Exception {
    ScalableModel personal =
        MODEL.withSpec(MODEL.getSpec().replace("parameter bias", "local bias"));
    try (FederatedServer server =
        FederatedServer.builder(personal, FederatedOptions.builder(2).build()).build()) {
      server.simulateRound(FederatedClientsTest::addOwnNumber);
      server.simulateRound(FederatedClientsTest::addOwnNumber);
      EvaluationResult result = server.simulateEvaluation(2, FederatedClientsTest::measureBias);
      assertEquals(Map.of("bias", (2 * 1 + 4 * 3) / 4.0), result.getMetrics());
      assertEquals(4, result.getSamples());
      assertEquals(Map.of(0L, "accepted", 1L, "accepted"), result.getOutcomes());
      assertContains(result.toString(), "\"bias\" 3.5");
      assertEquals(0, bias(server));
    }
  }

  @Test
  void aRealClientOfBufferedRoundsHasItsLocalTensorsAfterARestart() throws Exception {
    ScalableModel personal =
        MODEL.withSpec(MODEL.getSpec().replace("parameter bias", "local bias"));
    FederatedOptions options = FederatedOptions.builder(1).optConcurrency(1).build();
    for (double run = 1; run <= 2; run++) {
      try (FederatedServer server =
          FederatedServer.builder(personal, options).optAddress("127.0.0.1:0").build()) {
        Future<?> client =
            start(
                FederatedClient.builder(personal, addressOf(server), 0)
                    .optMemoryFile(folder.resolve("memory")));
        assertTrue(server.runRound().isApplied());
        assertEquals(Map.of("bias", run), server.runEvaluation(1).getMetrics());
        server.finish();
        client.get(1, TimeUnit.MINUTES);
      }
    }
  }

  @Test
  void realClientsMakeASecureSumAndRefuseAPlainRound() throws Exception {
    FederatedOptions options =
        FederatedOptions.builder(4)
            .optSecureAggregation(SecureAggregation.of(3).withNeighbours(4).withMaxChange(5))
            .build();
    try (FederatedServer server =
        FederatedServer.builder(MODEL, options).optAddress("127.0.0.1:0").build()) {
      for (long id = 0; id < 4; id++) {
        start(FederatedClient.builder(MODEL, addressOf(server), id).optRequireSecureAggregation(3));
      }
      RoundResult result = server.runRound();
      assertEquals(List.of(4L), result.getSecureSums());
      assertEquals(Double.POSITIVE_INFINITY, result.getEpsilon());
      assertEquals(2.5, bias(server));
    }
    try (FederatedServer server =
        FederatedServer.builder(MODEL, FederatedOptions.builder(1).build())
            .optAddress("127.0.0.1:0")
            .build()) {
      Future<?> client =
          start(
              FederatedClient.builder(MODEL, addressOf(server), 0).optRequireSecureAggregation(3));
      assertEquals(Map.of(0L, "declined"), server.runRound().getOutcomes());
      assertContains(
          assertThrows(ExecutionException.class, client::get).getMessage(), "in the clear");
    }
  }

  @Test
  void aPrivateSimulationWithSecureSumsStopsAtItsBudget() throws Exception {
    FederatedOptions options =
        FederatedOptions.builder(4)
            .optSecureAggregation(SecureAggregation.of(3))
            .optPrivacy(DifferentialPrivacy.of(1e7, 1e-5, 2).withFixedClipping(2))
            .build();
    try (FederatedServer server = FederatedServer.builder(MODEL, options).build()) {
      List<RoundResult> results = new ArrayList<>();
      while (!server.isBudgetSpent()) {
        results.add(server.simulateRound(FederatedClientsTest::addOwnNumber));
      }
      assertEquals(2, results.size());
      assertEquals(1, results.get(1).getEpsilon() / 1e7, 0.01);
      assertEquals(2, results.get(1).getClipNorm());
      assertEquals(2 * (1 + 2 + 2 + 2) / 4.0, bias(server), 0.01);
      assertRefused(
          GradwireException.class, "budget is spent", () -> server.simulateRound(task -> {}));
    }
  }

  @Test
  void aClientWhoseCallIsHeldCanBeInterrupted() throws Exception {
    try (FederatedServer server =
        FederatedServer.builder(MODEL, FederatedOptions.builder(1).build())
            .optAddress("127.0.0.1:0")
            .build()) {
      Future<?> client = start(FederatedClient.builder(MODEL, addressOf(server), 0));
      server.runRound();
      Thread.sleep(300);
      threads.shutdownNow();
      assertContains(
          assertThrows(ExecutionException.class, () -> client.get(15, TimeUnit.SECONDS))
              .getMessage(),
          "interrupted");
    }
  }

  private Future<?> start(FederatedClient.Builder client) {
    return threads.submit(
        () -> {
          client.build().run(FederatedClientsTest::addOwnNumber, FederatedClientsTest::measureBias);
          return null;
        });
  }

  private static String addressOf(FederatedServer server) {
    return "127.0.0.1:" + server.getPort();
  }

  private static void addOwnNumber(ClientTask task) {
    biasOf(task.getModel()).stopGradient().addi(task.getClient() + 1);
    task.report(1);
  }

  private static void measureBias(ClientTask task) {
    task.reportMetric("bias", biasOf(task.getModel()).getFloat());
    task.report(1 + 2 * task.getClient());
  }

  private static NDArray biasOf(Model model) {
    return model.getBlock().getParameters().get("bias").getArray();
  }

  private static float bias(FederatedServer server) {
    try (Model global = server.newModel()) {
      return biasOf(global).getFloat();
    }
  }
}
