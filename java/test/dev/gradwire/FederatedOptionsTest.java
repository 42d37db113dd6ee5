package dev.gradwire;

import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import dev.gradwire.examples.Networks;
import dev.gradwire.proto.ModelSpec;
import dev.gradwire.testing.Digits;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** Each setting of a server or a client has its effect on a round. */
class FederatedOptionsTest {
  private static final ScalableModel MODEL =
      ScalableModel.of(widths -> Networks.mlp(widths.of(8), 10), Digits.INPUT);

  private static final ClientTrainer ADDING =
      task -> {
        hiddenBias(task.getModel()).stopGradient().addi(1);
        task.report(1);
      };

  @Test
  void aRoundDrawsSoManyClients() throws Exception {
    assertEquals(4, drawn(FederatedOptions.builder(20).optClientsPerRound(4)));
    assertEquals(3, drawn(FederatedOptions.builder(20).optFraction(0.11)));
    assertEquals(
        6, drawn(FederatedOptions.builder(20).optClientsPerRound(4).optOverSelection(1.5)));
  }

  @Test
  void theWindowMovesByTheStride() throws Exception {
    // Position j of round r is (j - 3 r) mod 8.
    assertArrayEquals(
        new float[] {1, 1, 0, 0, 0, 1, 1, 0},
        biasAfter(2, FederatedOptions.builder(1).addRate(0.25, 1).optStride(3)));
  }

  @Test
  void aChangeIsCutToItsBound() throws Exception {
    float[] bias = biasAfter(1, FederatedOptions.builder(1).optMaxChangeNorm(0.5));
    double squares = IntStream.range(0, bias.length).mapToDouble(i -> bias[i] * bias[i]).sum();
    assertEquals(0.5, Math.sqrt(squares), 1e-6);
  }

  @Test
  void dynamicRatesChangeFromRoundToRound() throws Exception {
    FederatedOptions.Builder options = FederatedOptions.builder(1).addRate(1, 1).addRate(0.5, 1);
    assertEquals(1, ratesOfTwentyRounds(options).size());
    assertEquals(Set.of(0.5, 1.0), ratesOfTwentyRounds(options.optDynamicRates(true)));
  }

  @Test
  void aServerStartsFromAModel() {
    try (Model first = MODEL.network.build(ModelSpec.getDefaultInstance(), 1)) {
      hiddenBias(first).stopGradient().addi(7);
      try (FederatedServer server =
              FederatedServer.builder(MODEL, FederatedOptions.builder(1).build())
                  .optStartFrom(first)
                  .build();
          Model global = server.newModel()) {
        assertEquals(
            first.getBlock().getParameters().valueAt(0).getArray(),
            global.getBlock().getParameters().valueAt(0).getArray());
        assertEquals(hiddenBias(first), hiddenBias(global));
      }
    }
  }

  @Test
  void aClientGetsNoMoreThanItCanAfford() throws Exception {
    FederatedOptions options = FederatedOptions.builder(1).addRate(0.25, 1).addRate(1, 99).build();
    List<Double> rates = new ArrayList<>();
    try (FederatedServer server =
        FederatedServer.builder(MODEL, options).optAddress("127.0.0.1:0").build()) {
      FederatedClient client =
          FederatedClient.builder(MODEL, "127.0.0.1:" + server.getPort(), 0)
              .optMaxRate(0.25)
              .build();
      FutureTask<Void> running =
          new FutureTask<>(
              () -> {
                client.run(task -> rates.add(task.getRate()));
                return null;
              });
      new Thread(running).start();
      server.runRound();
      server.finish();
      running.get(1, TimeUnit.MINUTES);
    }
    assertEquals(List.of(0.25), rates);
  }

  @Test
  void aStallLimitOfZeroIsRefused() {
    assertRefused(
        GradwireException.class,
        "the stall limit must be at least 1 ms",
        () -> server(FederatedOptions.builder(1).optStallLimit(Duration.ZERO)));
  }

  private static FederatedServer server(FederatedOptions.Builder options) {
    return FederatedServer.builder(MODEL, options.build()).build();
  }

  private static NDArray hiddenBias(Model model) {
    return model.getBlock().getParameters().valueAt(1).getArray();
  }

  private static int drawn(FederatedOptions.Builder options) throws Exception {
    try (FederatedServer server = server(options)) {
      return server.simulateRound(ADDING).getOutcomes().size();
    }
  }

  private static float[] biasAfter(int rounds, FederatedOptions.Builder options) throws Exception {
    try (FederatedServer server = server(options)) {
      while (server.getRound() < rounds) {
        server.simulateRound(ADDING);
      }
      try (Model global = server.newModel()) {
        return hiddenBias(global).toFloatArray();
      }
    }
  }

  private static Set<Double> ratesOfTwentyRounds(FederatedOptions.Builder options)
      throws Exception {
    Set<Double> rates = new HashSet<>();
    try (FederatedServer server = server(options)) {
      while (server.getRound() < 20) {
        server.simulateRound(
            task -> {
              rates.add(task.getRate());
              task.report(1);
            });
      }
    }
    return rates;
  }
}
