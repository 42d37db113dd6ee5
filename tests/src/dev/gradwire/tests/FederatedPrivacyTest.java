package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.DifferentialPrivacy;
import dev.gradwire.FederatedOptions;
import dev.gradwire.FederatedServer;
import dev.gradwire.ScalableModel;
import dev.gradwire.SecureAggregation;
import dev.gradwire.Wire;
import dev.gradwire.examples.Networks;
import dev.gradwire.testing.Child;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * {@code gradwire serve --federated}, with C++ clients that each add their number to every weight.
 */
class FederatedPrivacyTest {
  private static final int STAGES = 5;
  private static final int NEVER = -1;
  private static final int KILLED = 128 + 9;

  @TempDir Path folder;

  @Test
  void aSecureSumOutlastsAProcessKilledAtEachStage() throws Exception {
    int count = 12;
    export(
        FederatedOptions.builder(count)
            .optDeadline(Duration.ofSeconds(24))
            .optStallLimit(Duration.ofSeconds(3))
            .optSecureAggregation(SecureAggregation.of(4).withMaxChange(16)));
    try (Processes job = new Processes()) {
      List<Child> clients = new ArrayList<>();
      for (int id = 0; id < count; id++) {
        clients.add(client(job, id, id < STAGES ? id : NEVER));
      }
      for (Child each : clients) {
        each.await("dialling");
      }
      assertContains(serve(job, 1).finish(), "Clients in each secure sum: 9.");
      for (int id = 0; id < count; id++) {
        assertEquals(id < STAGES ? KILLED : 0, clients.get(id).status());
      }
    }
    // Those from 3 on have uploaded before any death.
    try (NDManager manager = NDManager.newBaseManager()) {
      NDList first = Wire.readSafetensors(manager, folder.resolve("weights.safetensors"));
      for (NDArray each : Wire.readSafetensors(manager, folder.resolve("trained.safetensors"))) {
        assertEquals(0, each.sub(first.get(each.getName())).sub(7).abs().max().getFloat(), 1e-5);
      }
    }
  }

  @Test
  void aKilledServerKeepsItsBudgetAndStopsThere() throws Exception {
    export(
        FederatedOptions.builder(4)
            .optSecureAggregation(SecureAggregation.of(3))
            .optPrivacy(DifferentialPrivacy.of(8, 1e-5, 40)));
    try (Processes job = new Processes()) {
      List<Child> clients = new ArrayList<>();
      for (int id = 0; id < 4; id++) {
        clients.add(client(job, id, NEVER));
      }
      Child first = serve(job, 1000);
      first.await("Round 2 is done");
      first.close();
      String output = serve(job, 1000).finish();
      assertFalse(output.contains("Round 2 is done"));
      assertContains(output, "with 0 rounds left");
      assertContains(output, "The privacy budget is spent");
      assertContains(Files.readString(folder.resolve("checkpoints/privacy.txtpb")), "rounds: 40");
      for (Child each : clients) {
        each.finish();
      }
      assertFalse(serve(job, 1000).finish().contains("is done"));
    }
  }

  @Test
  void serveEvaluatesUnlessThatWouldVoidAGuarantee() throws Exception {
    export(FederatedOptions.builder(1));
    try (Processes job = new Processes()) {
      client(job, 0, NEVER);
      assertContains(
          serve(job, 2, "--evaluate_every", 2).finish(), "After 2 rounds, 0 of 1 clients measured");
      export(FederatedOptions.builder(3).optSecureAggregation(SecureAggregation.of(3)));
      assertContains(serve(job, 4, "--evaluate_every", 2).fail(), "each client's figures");
    }
  }

  private void export(FederatedOptions.Builder options) throws Exception {
    ScalableModel model =
        ScalableModel.of(widths -> Networks.mlp(widths.of(100), 10), new Shape(1, 1000));
    FederatedServer.builder(model, options.build()).export(folder);
  }

  private Child serve(Processes job, int rounds, Object... more) throws Exception {
    List<Object> words =
        new ArrayList<>(
            List.of(
                "serve",
                "--address",
                "127.0.0.1:" + job.port,
                "--federated",
                folder,
                "--rounds",
                rounds));
    words.addAll(List.of(more));
    return job.start(Processes.gradwire(words.toArray()));
  }

  private static Child client(Processes job, int id, int fatalStage) throws Exception {
    ProcessBuilder client =
        Processes.command("tests/dying_client", "127.0.0.1:" + job.port, id, fatalStage);
    client.environment().put("GRADWIRE_TOKEN", Child.run(Processes.gradwire("token", id)).trim());
    return job.start(client);
  }
}
