package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTimeout;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.gradwire.testing.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.regex.Pattern;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Real processes that are killed, frozen and cut off. oracle_worker.cc explains the sums. */
class FailureTest {
  private final Processes job = new Processes();

  @TempDir Path folder;

  @AfterEach
  void killAll() {
    job.close();
  }

  @ParameterizedTest
  @CsvSource({"KILL,exact", "STOP,exact", "KILL,send=change", "STOP,down=topk:0.1"})
  void withServersTheRestGoOnAndALostWorkerRejoins(String fault, String compression)
      throws Exception {
    job.serve(0);
    job.serve(1);
    String common = "--min_workers=2 --compression=" + compression + " --until=" + stopFile();
    List<Child> workers = workers(3, common, 1, "--fault_at=3 --fault=" + fault);
    workers.get(0).await("pushed 5.");
    assertContains(workers.get(0).output(), "Worker 1 sent nothing for 4s");
    Child lost = workers.get(1);
    if (fault.equals("KILL")) {
      workers.set(1, worker(1, 3, common));
    } else {
      lost.signal("CONT");
    }
    workers.get(1).await("joined a running job");
    workers
        .get(0)
        .await("pushed " + (lastNumber(workers.get(1), "running job, at step") + 3) + ".");
    Files.createFile(stopFile());

    for (Child each : workers) {
      each.finish();
    }
    assertFalse(lost.output().contains("pushed 3."), lost.output());
    long ofLost = pushed(workers.get(1)) + (lost == workers.get(1) ? 0 : pushed(lost));
    assertTrue(ofLost > 3 + 5);
    assertAllHave(workers, pushed(workers.get(0)), ofLost, pushed(workers.get(2)));
  }

  @Test
  void belowTheMinimumTheJobEnds() throws Exception {
    job.serve(0);
    job.serve(1);
    Child survivor = workers(2, "--min_workers=2", 1, "--fault_at=3 --fault=KILL").get(0);
    assertContains(survivor.fail(), "only 1 of the minimum of 2 workers remain, and worker 1");
    assertAllHave(List.of(survivor), 3, 3, 0);
  }

  @ParameterizedTest
  @CsvSource({"KILL,0,3", "KILL,2,2", "STOP,0,4", "STOP,1,3"})
  void whenAHostIsLostAllNameItAndARestartResumes(String fault, int lost, int restarted)
      throws Exception {
    String common = "--steps=8 --every=1 --checkpoint=" + folder;
    List<Child> workers = workers(3, common, lost, "--fault_at=6 --fault=" + fault);
    Child victim = workers.remove(lost);
    for (Child each : workers) {
      assertContains(each.fail(), "error: step 6: worker " + lost + " ");
    }
    assertAllHave(workers, 15, 15, 15);
    victim.close();

    workers = workers(restarted, common, 0, "");
    for (Child each : workers) {
      each.finish();
    }
    // The checkpoint of step 5 may still have been on its way to the disk.
    long began = lastNumber(workers.get(0), "began at");
    assertTrue(began == 4 || began == 5, "began at " + began);
    long before = began * (began + 1) / 2;
    assertAllHave(workers, 36, 36, restarted > 2 ? 36 : before, restarted > 3 ? 36 - before : 0);
  }

  @ParameterizedTest
  @CsvSource({"KILL,0", "KILL,1", "TERM,1"})
  void aRestartedServerGoesOnFromACheckpoint(String signal, int index) throws Exception {
    List<Child> servers = List.of(job.serve(0), job.serve(1));
    // On SIGTERM the server itself has to ask for one.
    int every = signal.equals("TERM") ? 0 : 4;
    List<Child> workers =
        workers(
            2,
            "--steps=40 --every="
                + every
                + " --checkpoint="
                + folder.resolve("run")
                + " --until="
                + stopFile(),
            0,
            "");
    workers.get(0).await("pushed 9.");
    servers.get(index).signal(signal);
    assertEquals(every == 0 ? 0 : 137, servers.get(index).status());
    job.serve(index);
    for (Child each : workers) {
      assertContains(each.finish(), "joins its job again");
    }
    assertAllHave(workers, 820, 820, 0);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void workersSayWhyTheyCannotGoOnAfterAServerIsKilled(boolean restarted) throws Exception {
    job.serve(0);
    Child server = job.serve(1);
    List<Child> workers = workers(2, "--until=" + stopFile(), 0, "");
    workers.get(0).await("pushed 2.");
    server.close();
    if (restarted) {
      job.serve(1);
    }
    for (Child each : workers) {
      assertContains(each.fail(), "server 1 at " + job.servers.get(1));
      assertContains(each.output(), restarted ? "no checkpoint to go back to" : "nothing listens");
      assertContains(each.output(), "sums");
    }
  }

  @Test
  void noShardAppliesAStepWithANan() throws Exception {
    List<Child> workers = workers(3, "--steps=5", 2, "--fault_at=3 --fault=NAN");
    for (Child each : workers) {
      assertContains(each.fail(), "\"w\": its gradient holds a NaN or an infinity on worker 2");
    }
    assertAllHave(workers, 3, 3, 3);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aCutLinkIsAnErrorWithTheAddress(int index) throws Exception {
    job.serve(0);
    job.serve(1);
    try (Relay relay = new Relay(job.servers.get(index))) {
      job.servers.set(index, relay.address());
      Child worker = worker(0, 1, "--until=" + stopFile());
      worker.await("pushed 2.");
      relay.cut = true;
      // Five times the worker's timeout, and less than gRPC would wait by itself.
      String output = assertTimeout(Duration.ofSeconds(40), worker::fail);
      assertContains(output, relay.address() + " could not be reached");
      assertContains(worker.output(), "the link cut");
    }
  }

  /** A dense push sticks in the socket, while a small one leaves and is never answered. */
  @ParameterizedTest
  @ValueSource(strings = {"exact", "topk:0.01"})
  void aConnectionThatGoesSilentIsReplaced(String compression) throws Exception {
    job.serve(0);
    try (Relay relay = new Relay(job.servers.get(0))) {
      job.servers.set(0, relay.address());
      Child worker =
          worker(0, 1, "--timeout=4s --compression=" + compression + " --until=" + stopFile());
      for (int time = 0; time < 3; time++) {
        worker.await("pushed " + (numbers(worker, "pushed").size() + 3) + ".");
        relay.forgetConnections();
        String later = "pushed " + (lastNumber(worker, "pushed") + 3) + ".";
        // Almost five times the worker's timeout, and less than gRPC would wait by itself.
        assertTimeout(Duration.ofSeconds(19), () -> worker.await(later));
      }
      Files.createFile(stopFile());
      assertFalse(worker.finish().contains("again"), worker.output());
      assertAllHave(List.of(worker), pushed(worker));
    }
  }

  @ParameterizedTest
  @CsvSource({"true,false,5", "false,true,5", "true,true,10"})
  void aJobOutlastsAPauseThatLeavesNobodyWaitingTooLong(
      boolean ofServer, boolean ofWorkers, int seconds) throws Exception {
    List<Child> paused = new ArrayList<>(ofServer ? List.of(job.serve(0)) : List.of());
    job.serve(job.servers.size());
    List<Child> workers = workers(2, "--min_workers=2 --until=" + stopFile(), 0, "");
    paused.addAll(ofWorkers ? workers : List.of());
    workers.get(0).await("pushed 3.");
    pause(paused, seconds);
    workers.get(0).await("pushed " + (lastNumber(workers.get(0), "pushed") + 5) + ".");
    Files.createFile(stopFile());
    for (Child each : workers) {
      assertFalse(each.finish().contains("again"), each.output());
    }
    assertAllHave(workers, pushed(workers.get(0)), pushed(workers.get(1)));
  }

  @Test
  void workersThatAllPauseBeyondTheTimeoutAreToldSo() throws Exception {
    Child server = job.serve(0);
    List<Child> workers = workers(2, "--until=" + stopFile(), 0, "");
    workers.get(0).await("pushed 3.");
    signal(workers, "STOP");
    server.await("The job has ended");
    signal(workers, "CONT");
    for (Child each : workers) {
      assertContains(each.fail(), "no worker of the job sent anything for 8s");
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aThawedHostSaysThatItWasFrozen(int frozen) throws Exception {
    List<Child> workers = workers(2, "--until=" + stopFile(), 0, "");
    workers.get(frozen).await("pushed 3.");
    workers.get(frozen).signal("STOP");
    assertFalse(workers.get(1 - frozen).fail().contains("this worker was frozen"));
    workers.get(frozen).signal("CONT");
    assertContains(workers.get(frozen).fail(), ": this worker was frozen or suspended for");
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2})
  void serversAreFreeOnceAJobHasEndedWithoutWorkerZero(int minimum) throws Exception {
    job.serve(0);
    job.serve(1);
    String flags = "--steps=5 --min_workers=" + minimum;
    Child survivor = workers(2, flags, 0, "--fault_at=3 --fault=KILL").get(1);
    assertEquals(minimum == 1 ? 0 : 1, survivor.status(), survivor.output());
    Collections.reverse(job.servers);
    assertContains(worker(0, 1, "--steps=2").finish(), "sums 3 0 0 0.");
  }

  @Test
  void aLinkSoSlowThatAStepOutlastsTheTimeoutIsNoDeath() throws Exception {
    job.serve(0);
    try (Relay relay = new Relay(job.servers.get(0))) {
      relay.bytesUpPerSecond = 600_000;
      relay.bytesDownPerSecond = 600_000;
      String flags = "--steps=1 --timeout=4s --min_workers=2";
      ProcessBuilder slow = oracle(flags);
      slow.environment().put("GRADWIRE_SERVERS", relay.address());
      List<Child> workers = List.of(worker(0, 2, flags), job.work(1, 2, slow));
      workers.get(1).await("began at 0");

      JsonObject status =
          JsonParser.parseString(
                  Child.run(Processes.gradwire("status", job.servers.get(0), "--json")))
              .getAsJsonObject();
      assertEquals(3_200_000, status.get("shard_bytes").getAsLong());
      for (Child each : workers) {
        each.finish();
      }
      assertAllHave(workers, 1, 1, 0);
    }
  }

  @Test
  void statusShowsEachWorkerAndNoSecret() throws Exception {
    String address = "127.0.0.1:" + job.port;
    assertContains(
        job.start(Processes.gradwire("status", address)).fail(),
        address + ": nothing listens there");
    List<Child> workers = workers(2, "--compression=bf16 --until=" + stopFile(), 0, "");
    workers.get(1).await("pushed 30.");
    String table = Child.run(Processes.gradwire("status", address));
    assertContains(table, "State: training, at step ");
    assertTrue(
        Pattern.compile("\n +1 +training +\\d+ +[\\d.]+ s ago +[\\d.]+ s( +[\\d.]+ MB){3} +2\\.0")
            .matcher(table)
            .find(),
        table);
    ProcessBuilder stranger = Processes.gradwire("status", address);
    stranger.environment().put("GRADWIRE_TOKEN", "another");
    assertContains(job.start(stranger).fail(), "another token");
    Files.createFile(stopFile());
    for (Child each : workers) {
      assertFalse(each.finish().contains(Processes.TOKEN));
    }
  }

  @Test
  void aServerRefusesToBeOpenToAll() throws Exception {
    ProcessBuilder open = Processes.gradwire("serve", "--address", "0.0.0.0:0");
    open.environment().remove("GRADWIRE_TOKEN");
    assertContains(job.start(open).fail(), "Give the job a token");
  }

  private Path stopFile() {
    return folder.resolve("stop");
  }

  private static ProcessBuilder oracle(String flags) {
    return Processes.command((Object[]) ("tests/oracle_worker " + flags).split(" +"));
  }

  private Child worker(int rank, int workers, String flags) throws IOException {
    return job.work(rank, workers, oracle(flags));
  }

  /** Starts the workers from the last to the first. One has more flags than the others. */
  private List<Child> workers(int count, String flags, int odd, String more) throws IOException {
    List<Child> workers = new ArrayList<>();
    for (int rank = count - 1; rank >= 0; rank--) {
      workers.add(0, worker(rank, count, rank == odd ? flags + " " + more : flags));
    }
    return workers;
  }

  private static void pause(List<Child> children, int seconds) throws Exception {
    signal(children, "STOP");
    Thread.sleep(1000L * seconds);
    signal(children, "CONT");
  }

  private static void signal(List<Child> children, String name) throws Exception {
    for (Child each : children) {
      each.signal(name);
    }
  }

  private static long pushed(Child worker) throws IOException {
    return numbers(worker, "pushed").stream().mapToLong(each -> each).sum();
  }

  private static long lastNumber(Child worker, String words) throws IOException {
    return numbers(worker, words).stream().reduce((first, second) -> second).orElseThrow();
  }

  private static List<Long> numbers(Child worker, String words) throws IOException {
    List<Long> numbers = new ArrayList<>();
    Pattern.compile(words + " (\\d+)")
        .matcher(worker.output())
        .results()
        .forEach(each -> numbers.add(Long.parseLong(each.group(1))));
    return numbers;
  }

  private static void assertAllHave(List<Child> workers, long... sums) throws IOException {
    StringBuilder line = new StringBuilder("sums");
    for (int column = 0; column < 4; column++) {
      line.append(' ').append(column < sums.length ? sums[column] : 0);
    }
    for (Child each : workers) {
      assertContains(each.output(), line + ".");
    }
  }
}
