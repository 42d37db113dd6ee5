package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.FederatedOptions;
import dev.gradwire.FederatedServer;
import dev.gradwire.ScalableModel;
import dev.gradwire.Wire;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Child;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * {@code gradwire serve --federated} and C++ clients, each of which adds 1 to every weight. So
 * after N rounds the weights have moved by N, unless a round was lost or a part of a reply counted.
 */
class FederatedKillTest {
  private static final int ROUNDS = 6;

  @TempDir Path folder;

  @Test
  void aKilledClientAndAKilledServerLoseNoFinishedRound() throws Exception {
    ScalableModel model =
        ScalableModel.of(widths -> Networks.mlp(widths.of(1000), 10), new Shape(1, 1000));
    FederatedOptions options =
        FederatedOptions.builder(2).optDeadline(Duration.ofSeconds(6)).build();
    FederatedServer.builder(model, options).export(folder);
    try (Processes job = new Processes()) {
      String address = "127.0.0.1:" + job.port;
      ProcessBuilder serve =
          Processes.gradwire(
              "serve", "--address", address, "--federated", folder, "--rounds", ROUNDS);
      ProcessBuilder second = client(address, 1);
      Child steady = job.start(client(address, 0));
      Child server = job.start(serve);
      server.await("Serving on");

      // Its 4 MB come down at once, and then go up slowly.
      try (Relay relay = new Relay(address)) {
        relay.bytesUpPerSecond = 1_000_000;
        Child victim =
            job.start(second.command("cc/examples/federated_client", relay.address(), "1"));
        victim.await("round 0 at");
        for (int i = 0; i < 6000 && relay.bytesUp.get() < 1_500_000; i++) {
          Thread.sleep(10);
        }
        victim.close();
      }
      server.await("Round 1 is done: 1 of 2 clients");
      assertTrue(
          Pattern.compile("1 of 2 clients, [\\d.]+ MB down and [5-7]\\.\\d+ MB up")
              .matcher(server.output())
              .find(),
          server.output());

      steady.await("round 2 at");
      server.close();
      server = job.start(serve);
      Child returning = job.start(client(address, 1));
      assertContains(server.finish(), "Starting at round 2.");
      assertContains(server.output(), "2 of 2 clients");
      steady.finish();
      returning.finish();
    }
    try (NDManager manager = NDManager.newBaseManager()) {
      NDList first = Wire.readSafetensors(manager, folder.resolve("weights.safetensors"));
      for (NDArray each : Wire.readSafetensors(manager, folder.resolve("trained.safetensors"))) {
        assertEquals(
            0, each.sub(first.get(each.getName())).sub(ROUNDS).abs().max().getFloat(), 1e-5);
      }
    }
  }

  @Test
  void aClientThatIsKilledInItsTurnLeavesTheOthersTimeForTheirs() throws Exception {
    // Two replies of 10 MB are too many to take at once.
    export(
        2500,
        FederatedOptions.builder(2)
            .optClientsPerRound(1)
            .optOverSelection(2)
            .optDeadline(Duration.ofSeconds(19)));
    try (Processes job = new Processes()) {
      String address = "127.0.0.1:" + job.port;
      Child server = serve(job, 1);
      try (Relay relay = new Relay(address)) {
        relay.bytesUpPerSecond = 1_000_000;
        Child victim = job.start(client(relay.address(), 1));
        while (relay.bytesUp.get() < 500_000 && victim.isAlive()) {
          Thread.sleep(10);
        }
        victim.close();
      }
      job.start(client(address, 0));
      assertContains(server.finish(), "Starting at round 0.\nRound 0 is done: 1 of 2 clients");
    }
  }

  @Test
  void aPauseOfTheServerDoesNotUseUpARound() throws Exception {
    export(4, FederatedOptions.builder(1).optDeadline(Duration.ofSeconds(8)));
    try (Processes job = new Processes()) {
      Child server = serve(job, 1);
      Thread.sleep(200);
      server.signal("STOP");
      Thread.sleep(8000);
      server.signal("CONT");
      job.start(client("127.0.0.1:" + job.port, 0));
      assertContains(server.finish(), "Starting at round 0.\nRound 0 is done");
    }
  }

  @Test
  void aSignalLeavesNoModelThatLooksTrained() throws Exception {
    export(4, FederatedOptions.builder(1));
    try (Processes job = new Processes()) {
      Child untouched = serve(job, 1_000_000);
      untouched.signal("TERM");
      untouched.finish();
      assertFalse(Files.exists(folder.resolve("trained.safetensors")));
      assertContains(untouched.output(), "Stopped after 0 of 1000000 rounds");

      Child partly = serve(job, 1_000_000);
      job.start(client("127.0.0.1:" + job.port, 0));
      partly.await("Round 1 is done");
      partly.signal("INT");
      partly.finish();
      assertFalse(Files.exists(folder.resolve("trained.safetensors")));
    }
  }

  @Test
  void tokenRefusesTheFilesThatServeRefuses() throws Exception {
    Path file = folder.resolve("token");
    for (String text : List.of("two words", "two\nlines", "caf\u00e9", "x".repeat(1025))) {
      Files.writeString(file, text);
      try (Processes job = new Processes()) {
        job.environment.putAll(
            Map.of("GRADWIRE_TOKEN", "", "GRADWIRE_TOKEN_FILE", file.toString()));
        String refusal = job.start(Processes.gradwire("token", 7)).fail();
        assertContains(refusal, "GRADWIRE_TOKEN_FILE: the token must be");
        assertEquals(
            refusal, job.start(Processes.gradwire("serve", "--address", "127.0.0.1:0")).fail());
      }
    }
  }

  @Test
  void serveNamesTheFileAndTheLineOfAMistake() throws Exception {
    Files.writeString(folder.resolve("model.spec"), "parameter w [2]");
    Files.writeString(folder.resolve("settings.txtpb"), "clients: 2\r\nsheme: STATIC");
    try (Processes job = new Processes()) {
      assertContains(
          job.start(Processes.gradwire("serve", "--federated", folder, "--rounds", 1)).fail(),
          "settings.txtpb: line 2");
    }
  }

  private void export(int width, FederatedOptions.Builder options) throws Exception {
    ScalableModel model =
        ScalableModel.of(widths -> Networks.mlp(widths.of(width), 10), new Shape(1, 1000));
    FederatedServer.builder(model, options.build()).export(folder);
  }

  private Child serve(Processes job, int rounds) throws Exception {
    String address = "127.0.0.1:" + job.port;
    Child server =
        job.start(
            Processes.gradwire(
                "serve", "--address", address, "--federated", folder, "--rounds", rounds));
    server.await("Starting at round");
    return server;
  }

  private static ProcessBuilder client(String address, int id) throws Exception {
    ProcessBuilder client = Processes.command("cc/examples/federated_client", address, id);
    client.environment().put("GRADWIRE_TOKEN", Child.run(Processes.gradwire("token", id)).trim());
    return client;
  }
}
