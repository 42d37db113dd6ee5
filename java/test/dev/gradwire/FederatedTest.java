package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.SequentialBlock;
import ai.djl.training.EasyTrain;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import dev.gradwire.examples.Networks;
import dev.gradwire.proto.ModelSpec;
import dev.gradwire.testing.Digits;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FederatedTest {
  private static final ScalableModel MODEL =
      ScalableModel.of(widths -> Networks.mlp(widths.of(12), 10), Digits.INPUT);

  @TempDir Path folder;

  @Test
  void aSimulationRepeatsFromItsSeedAndResumes() throws Exception {
    float[] unbroken = simulate(options().optSeed(1), 4);
    assertArrayEquals(unbroken, simulate(options().optSeed(1), 4));
    assertFalse(Arrays.equals(unbroken, simulate(options().optSeed(2), 4)));
    simulate(options().optSeed(1).optCheckpoint(folder), 2);
    assertArrayEquals(unbroken, simulate(options().optSeed(1).optCheckpoint(folder), 4));
  }

  @Test
  void aClientThatThrowsOrGivesNanChangesNothing() throws Exception {
    try (FederatedServer server =
        FederatedServer.builder(MODEL, options().optQuorum(2).build()).build()) {
      float[] before = weights(server);
      assertRefused(
          IOException.class,
          "no data",
          () ->
              server.simulateRound(
                  task -> {
                    throw new IOException("no data");
                  }));
      RoundResult result =
          server.simulateRound(
              task -> {
                task.getModel()
                    .getBlock()
                    .getParameters()
                    .valueAt(0)
                    .getArray()
                    .stopGradient()
                    .addi(task.getClient() == 0 ? 1 : Float.NaN);
                task.report(task.getClient() == 2 ? 0 : 1);
              });
      assertEquals(
          List.of(false, 1L, 0L),
          List.of(result.isApplied(), result.getRefused(), server.getRound()));
      assertEquals("declined", result.getOutcomes().get(2L));
      assertContains(result.toString(), "had no quorum: 1 of 3 clients");
      assertArrayEquals(before, weights(server));
      assertRefused(IllegalStateException.class, "optAddress", server::runRound);
    }
  }

  @Test
  void realClientsWithTheirOwnTokensMatchTheSimulation() throws Exception {
    ClientTrainer adding =
        task -> {
          task.getModel()
              .getBlock()
              .getParameters()
              .values()
              .forEach(
                  each -> each.getArray().stopGradient().addi(task.getClient() + task.getRound()));
          task.report(1 + task.getClient(), task.getClient());
        };
    FederatedOptions options = options().optWeightBySamples(true).build();
    float[] simulated;
    try (FederatedServer server = FederatedServer.builder(MODEL, options).build()) {
      server.simulateRound(adding);
      server.simulateRound(adding);
      simulated = weights(server);
    }
    ExecutorService threads = Executors.newCachedThreadPool();
    List<Future<?>> clients = new ArrayList<>();
    try (FederatedServer server =
        FederatedServer.builder(MODEL, options)
            .optAddress("127.0.0.1:0")
            .optSecurity(token("secret"))
            .build()) {
      String address = "127.0.0.1:" + server.getPort();
      assertRefused(
          GradwireException.class,
          "not that of client 1",
          () ->
              FederatedClient.builder(MODEL, address, 1)
                  .optSecurity(token(server.tokenFor(0)))
                  .build()
                  .run(adding));
      for (long id = 0; id < 3; id++) {
        FederatedClient client =
            FederatedClient.builder(MODEL, address, id)
                .optSecurity(token(server.tokenFor(id)))
                .build();
        clients.add(
            threads.submit(
                () -> {
                  client.run(adding);
                  return null;
                }));
      }
      assertEquals(Set.of("accepted"), Set.copyOf(server.runRound().getOutcomes().values()));
      assertTrue(server.runRound().getBytesUp() > 0);
      server.finish();
      assertClose(simulated, weights(server), 1e-6);
    }
    for (Future<?> each : clients) {
      each.get(1, TimeUnit.MINUTES);
    }
    threads.shutdown();
  }

  @Test
  void closingEndsARoundThatWaitsAndAClientGivesUpOnAServerThatIsGone() throws Exception {
    FederatedServer server =
        FederatedServer.builder(MODEL, options().build()).optAddress("127.0.0.1:0").build();
    String address = "127.0.0.1:" + server.getPort();
    CompletableFuture<Void> closing =
        CompletableFuture.runAsync(
            server::close, CompletableFuture.delayedExecutor(300, TimeUnit.MILLISECONDS));
    assertThrows(RuntimeException.class, server::runRound);
    closing.join();
    assertRefused(IllegalStateException.class, "closed", server::newModel);
    assertRefused(
        GradwireException.class,
        address,
        () ->
            FederatedClient.builder(MODEL, address, 0)
                .optPatience(Duration.ofMillis(100))
                .build()
                .run(task -> {}));
  }

  @Test
  void theScalerAndStaticBatchNormActOnlyWhereTheyShould() throws Exception {
    try (Model model =
        ScalableModel.of(
                widths -> new SequentialBlock().add(widths.scaler()).add(new StaticBatchNorm()),
                new Shape(1, 1))
            .network
            .build(ModelSpec.getDefaultInstance(), 0.25)) {
      NDManager manager = model.getNDManager();
      ParameterStore store = new ParameterStore(manager, false);
      NDList x = new NDList(manager.create(new float[] {1, 3, 5, 7}, new Shape(4, 1)));
      Block scaler = model.getBlock().getChildren().valueAt(0);
      assertArrayEquals(
          new float[] {4, 12, 20, 28}, scaler.forward(store, x, true).head().toFloatArray());
      assertEquals(0, model.getBlock().forward(store, x, true).head().sum().getFloat(), 1e-5);
      assertClose(
          x.head().toFloatArray(),
          model.getBlock().forward(store, x, false).head().toFloatArray(),
          1e-4);

      // The batches' means are 2 and 6, and each has the variance 2.
      StaticBatchNorm.calibrate(
          model, new ArrayDataset.Builder().setData(x.head()).setSampling(2, false).build());
      assertClose(
          x.head().sub(4).div((float) Math.sqrt(2)).toFloatArray(),
          model.getBlock().forward(store, x, false).head().toFloatArray(),
          1e-4);
    }
  }

  @Test
  void theMaskedLossIgnoresAbsentLabels() {
    try (NDManager manager = NDManager.newBaseManager()) {
      NDList scores = new NDList(manager.create(new float[][] {{1, 50, 1}}));
      NDList label = new NDList(manager.create(new float[] {2}));
      assertEquals(Math.log(2), new MaskedLoss(0, 2, 2).evaluate(label, scores).getFloat(), 1e-6);
      assertRefused(
          IllegalArgumentException.class,
          "label 3",
          () -> new MaskedLoss(3).evaluate(label, scores));
    }
  }

  @Test
  void splitsGiveEveryRecordToOneClient() {
    long[] labels = LongStream.range(0, 6000).map(i -> i % 10).toArray();
    Function<List<Long>, Long> labelsOf = part -> part.stream().map(i -> i % 10).distinct().count();
    List<List<Long>> pairs = DataSplits.byLabel(labels, 100, 2, 1);
    pairs.forEach(
        part -> assertEquals(List.of(60, 2L), List.of(part.size(), labelsOf.apply(part))));
    assertEquals(pairs, DataSplits.byLabel(labels, 100, 2, 1));
    List<List<Long>> even = DataSplits.dirichlet(labels, 10, 1000, 1);
    even.forEach(part -> assertEquals(600, part.size(), 40));
    List<List<Long>> skewed = DataSplits.dirichlet(labels, 10, 1e-4, 1);
    assertTrue(skewed.stream().mapToLong(labelsOf::apply).sum() <= 12);
    for (List<List<Long>> split : List.of(pairs, even, skewed)) {
      assertArrayEquals(
          LongStream.range(0, 6000).toArray(),
          split.stream().flatMap(List::stream).mapToLong(i -> i).sorted().toArray());
    }
    assertRefused(
        IllegalArgumentException.class,
        "cannot share 10 labels",
        () -> DataSplits.byLabel(labels, 4, 2, 1));
  }

  private static FederatedOptions.Builder options() {
    return FederatedOptions.builder(3)
        .addRate(1, 1)
        .addRate(0.3, 2)
        .optScheme(FederatedOptions.Scheme.RANDOM);
  }

  private static Cluster token(String token) {
    return Cluster.builder().optToken(token).build();
  }

  private static float[] simulate(FederatedOptions.Builder options, int rounds) throws Exception {
    options
        .optServerOptimizer(FederatedOptions.ServerOptimizer.FEDADAM, 0.01, 3)
        .optCompression(Compression.parse("qsgd:8"));
    try (Digits digits = Digits.mlp();
        FederatedServer server = FederatedServer.builder(MODEL, options.build()).build()) {
      while (server.getRound() < rounds) {
        server.simulateRound(
            task -> {
              try (Trainer trainer =
                  task.getModel().newTrainer(Digits.config(Gradwire.listener()))) {
                EasyTrain.fit(trainer, 1, digits.dataset(40).build(), null);
              }
              task.report(40);
            });
      }
      return weights(server);
    }
  }

  private static float[] weights(FederatedServer server) {
    try (Digits global = new Digits(server.newModel())) {
      return global.weights();
    }
  }
}
