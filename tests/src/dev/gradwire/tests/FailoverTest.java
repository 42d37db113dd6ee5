package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.tests.RowLog.assertValidatesEverything;
import static dev.gradwire.tests.RowLog.await;
import static dev.gradwire.tests.RowLog.ends;
import static dev.gradwire.tests.RowLog.epochs;
import static dev.gradwire.tests.RowLog.everyRow;
import static dev.gradwire.tests.RowLog.range;
import static dev.gradwire.tests.RowLog.rows;
import static dev.gradwire.tests.RowLog.sorted;
import static dev.gradwire.tests.RowWorker.EPOCHS;
import static dev.gradwire.tests.RowWorker.ROWS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.gradwire.testing.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** DJL programs with two copies, whose processes get real signals. An epoch has 12 batches. */
class FailoverTest {
  private final Processes job = new Processes();

  @TempDir Path folder;

  /** Where gradwire status asks. */
  private String witness;

  @AfterEach
  void killAll() {
    job.close();
  }

  @ParameterizedTest
  @ValueSource(strings = {"witness", "etcd", "etcd with TLS"})
  void fitOutlivesWorkerZeroAndThenTheNextCoordinator(String store) throws Exception {
    if (store.equals("witness")) {
      startWitness();
    } else {
      startEtcd(store.endsWith("TLS"));
    }
    String usual = "loop=fit data=prefetched";
    Child first = work(0, 3, usual + " training=5");
    Child second = work(1, 3, usual + " training=12");
    Child last = work(2, 3, usual);
    kill(first);
    second.await("holding");
    witness = second.output().replaceFirst("(?s).*worker 1 at (\\S+) coordinates.*", "$1");
    awaitStatus("Copies of each shard: 2. Processes lost: 1.");
    kill(second);
    String output = last.finish() + first.output() + second.output();
    assertContains(last.output(), "View 4: Worker 1 at");
    assertEachRowOnce(last.output(), output);
    assertValidatesEverything(last.output(), output);
  }

  /** It is lost two steps after an exchange, and then in the steps that end an epoch. */
  @ParameterizedTest
  @ValueSource(strings = {"data=sampled training=7", "data=streamed training=11"})
  void fitMakesUpForTheLocalStepsThatAWorkerTookWithIt(String settings) throws Exception {
    startWitness();
    Child survivor = work(1, 2, "loop=fit localSteps=5 " + settings.split(" ")[0]);
    Child lost = kill(work(0, 2, "loop=fit localSteps=5 " + settings));
    int exchanged = settings.endsWith("7") ? 5 : 10;
    String counted =
        lost.output()
            .lines()
            .filter(line -> rows(line, "training", Math.max(6, exchanged), 99).isEmpty())
            .collect(Collectors.joining("\n"));
    String output = survivor.finish() + counted;
    assertEquals(everyRow(EPOCHS), epochs(survivor.output(), output));
  }

  @Test
  void aLoopWithSumsNeedsNoCodeForAWorkerThatComesBack() throws Exception {
    startWitness();
    String usual = "loop=sums data=sampled";
    Child survivor = work(1, 2, usual + " training=19");
    Child lost = kill(work(0, 2, usual + " training=8"));
    survivor.await("holding");
    Child again = work(0, 2, usual + " training=25");
    awaitStatus("joining");
    goOn(1);
    again.await("holding");
    awaitStatus("Copies of each shard: 2. Processes lost: 1. Repairs: 1.");
    assertContains(status(), "has died, and worker 1 at");
    goOn(0);
    String output = survivor.finish() + lost.output() + again.finish();
    for (String sum : List.of("before is 1.0", "after is 20.0", "epoch 3 is 2.0")) {
      assertContains(again.output(), "sum " + sum);
    }
    assertContains(survivor.output(), "sum epoch 1 is 1.0");

    // It joins in the middle of a step, and repeats that step's batch.
    List<List<Integer>> expected = everyRow(EPOCHS);
    expected.set(2, sorted(expected.get(2), rows(survivor.output(), "training", 19, 20)));
    assertEquals(expected, epochs(survivor.output(), output));
  }

  @Test
  void aWorkerThatComesBackGetsTheSplitThatHasNoSeed() throws Exception {
    startWitness();
    String usual = "loop=split data=sampled";
    Child survivor = work(1, 2, usual + " training=19");
    kill(work(0, 2, usual + " training=8"));
    survivor.await("holding");
    Child again = work(0, 2, usual);
    awaitStatus("joining");
    goOn(1);
    String output = survivor.finish() + again.finish();
    List<Integer> ends = ends(survivor.output());
    assertEquals(
        range(ROWS + 2 * RowWorker.BATCH),
        sorted(
            last(epochs(survivor.output(), output)), rows(output, "validating", last(ends), 99)));
  }

  @Test
  void sigtermHandsEverythingOver() throws Exception {
    startWitness();
    Child stayer = work(1, 2, "loop=fit data=sampled training=14");
    Child leaver = work(0, 2, "loop=fit data=sampled training=8");
    leaver.await("holding");
    leaver.terminate();
    stayer.await("holding");
    assertContains(status(), "is leaving, and worker 1 at");
    assertContains(status(), "Processes lost: 0.");
    goOn(1);
    String output = stayer.finish() + leaver.output();
    assertEquals(everyRow(EPOCHS), epochs(stayer.output(), output));
  }

  @Test
  void aPausedCoordinatorIsFencedAndJoinsAgain() throws Exception {
    startWitness();
    Child survivor = work(1, 2, "loop=fit data=sampled training=19");
    Child frozen = work(0, 2, "loop=fit data=sampled training=8");
    frozen.await("holding");
    frozen.signal("STOP");
    survivor.await("holding");
    goOn(0);
    frozen.signal("CONT");
    awaitStatus("joining");
    goOn(1);
    survivor.finish();
    assertContains(frozen.finish(), "joins its job again");
    assertEquals(ends(survivor.output()).get(EPOCHS - 1), last(ends(frozen.output())));
  }

  @Test
  void theFirstServerAndThenTheOtherAreReplacedWithNoChangeToAnyBit() throws Exception {
    List<Child> servers = new ArrayList<>(List.of(job.serve(0), job.serve(1)));
    List<Child> plain = fit(0);
    plain.get(1).finish();
    String calm = hash(plain.get(0).finish());
    startWitness();
    List<Child> workers = fit(400);
    workers.get(0).await("batch after step 3.");
    servers.get(0).close();
    servers.set(0, job.serve(0));
    awaitStatus("Copies of each shard: 2. Processes lost: 1.");
    servers.get(1).terminate();
    assertTrue(workers.get(0).isAlive(), "the job ended before its second server had left");
    for (Child each : workers) {
      assertEquals(calm, hash(each.finish()));
    }
    assertContains(workers.get(0).output(), "Server 1 at " + job.servers.get(1) + " is leaving");
  }

  @Test
  void twoDeathsAtOnceNameWhatIsLostAndTheCheckpointResumes() throws Exception {
    startWitness();
    String usual = "loop=fit data=sampled every=4";
    Child survivor = work(0, 3, usual);
    List<Child> both =
        List.of(work(1, 3, usual + " training=6"), work(2, 3, usual + " training=6"));
    await(() -> Files.exists(folder.resolve("run/000001-step-4")));
    for (Child each : both) {
      each.await("holding");
      each.signal("STOP");
    }
    both.forEach(Child::close);
    String error = survivor.fail();
    assertContains(error, "every copy of shard 1 is lost");
    assertTrue(Pattern.compile("lost.*Worker 1 at.*has died").matcher(error).find(), error);
    assertTrue(Pattern.compile("lost.*Worker 2 at.*has died").matcher(error).find(), error);

    List<Child> resumed = List.of(work(0, 3, usual), work(1, 3, usual), work(2, 3, usual));
    StringBuilder output = new StringBuilder();
    for (Child each : resumed) {
      output.append(each.finish());
    }
    assertEquals(List.of(), rows(output.toString(), "training", 0, 4));
    assertEquals(range(ROWS), rows(output.toString(), "training", 4, 8));
  }

  @Test
  void launchRestartsOnlyTheDeadOneAndNeedsNoSetUp() throws Exception {
    job.environment.put("GRADWIRE_TOKEN", Processes.TOKEN);
    ProcessBuilder worker =
        Child.java(RowWorker.class, folder, "loop=fit", "data=sampled", "training=8");
    Child launcher =
        job.start(Processes.launch(worker, "-n", 2, "--copies", 2, "--port", job.port));
    launcher.await("[0] holding");
    launcher.await("[1] holding");
    ProcessHandle dead = workerOf(launcher, 0);
    witness =
        variablesOf(dead).stream()
            .filter(each -> each.startsWith("GRADWIRE_STORE="))
            .findFirst()
            .orElseThrow()
            .split("=")[1];
    dead.destroyForcibly();
    awaitStatus("joining");
    goOn(0);
    goOn(1);
    String output = launcher.finish();
    assertContains(output, "worker 0 was ended by a signal: Killed. It is started again.");
    assertContains(output, "has joined a running job, at step 8");
    assertFalse(output.contains("starting the job again"), output);
    String survivor =
        output.lines().filter(line -> line.startsWith("[1]")).collect(Collectors.joining("\n"));
    assertEquals(everyRow(EPOCHS), epochs(survivor, output));
  }

  @Test
  void launchEndsAJobWhoseWorkersAllFail() throws Exception {
    ProcessBuilder worker = Child.java(ClusterWorker.class, "fit", "throwAt=10");
    assertContains(
        job.start(Processes.launch(worker, "-n", 2, "--copies", 2)).fail(), "a bad batch");
  }

  private static ProcessHandle workerOf(Child launcher, int rank) {
    return ProcessHandle.of(launcher.pid())
        .orElseThrow()
        .descendants()
        .filter(each -> each.info().command().orElse("").endsWith("java"))
        .filter(each -> variablesOf(each).contains("RANK=" + rank))
        .findFirst()
        .orElseThrow();
  }

  private static List<String> variablesOf(ProcessHandle process) {
    try {
      return List.of(Files.readString(Path.of("/proc/" + process.pid() + "/environ")).split("\0"));
    } catch (IOException e) {
      throw new AssertionError(e);
    }
  }

  /** Only in an epoch's last step may a worker that would be left out repeat a batch. */
  private static void assertEachRowOnce(String witness, String all) {
    int first = 0;
    for (int end : ends(witness)) {
      Set<Integer> last = new TreeSet<>(rows(all, "training", end - 1, end));
      assertEquals(
          range(ROWS), sorted(rows(all, "training", first, end - 1), List.copyOf(last)), all);
      first = end;
    }
    assertEquals(EPOCHS, ends(witness).size());
  }

  private void startWitness() throws Exception {
    witness = "127.0.0.1:" + Processes.freePort();
    job.start(Processes.gradwire("serve", "--witness", "--address", witness)).await("Serving on");
    job.environment.putAll(Map.of("GRADWIRE_COPIES", "2", "GRADWIRE_STORE", witness));
  }

  /** The workers are given a member that is down too, and first. */
  private void startEtcd(boolean hasTls) throws Exception {
    String address = "127.0.0.1:" + Processes.freePort();
    String url = (hasTls ? "https://" : "http://") + address;
    String peer = "http://127.0.0.1:" + Processes.freePort();
    ProcessBuilder etcd =
        Processes.command(
            Processes.program("../etcd_env/etcd"),
            "--data-dir=" + folder.resolve("etcd"),
            "--listen-client-urls=" + url,
            "--advertise-client-urls=" + url,
            "--listen-peer-urls=" + peer,
            "--initial-advertise-peer-urls=" + peer,
            "--initial-cluster=default=" + peer);
    if (hasTls) {
      String authority = Processes.program("cc/testing/authority.pem");
      String own = Processes.program("cc/testing/member");
      etcd.command()
          .addAll(
              List.of(
                  "--cert-file=" + own + ".pem",
                  "--key-file=" + own + ".key",
                  "--client-cert-auth",
                  "--trusted-ca-file=" + authority));
      job.environment.putAll(
          Map.of(
              "ETCDCTL_CACERT",
              authority,
              "ETCDCTL_CERT",
              own + ".pem",
              "ETCDCTL_KEY",
              own + ".key"));
    }
    job.start(etcd).await("ready to serve client requests");
    job.environment.put("GRADWIRE_COPIES", "2");
    job.environment.put(
        "GRADWIRE_STORE", "etcd://127.0.0.1:" + Processes.freePort() + "," + address);
  }

  private Child work(int rank, int workers, String settings) throws IOException {
    Object[] args = Stream.concat(Stream.of(folder), Stream.of(settings.split(" "))).toArray();
    return job.work(rank, workers, Child.java(RowWorker.class, args));
  }

  private List<Child> fit(int pauseMillis) throws IOException {
    List<Child> workers = new ArrayList<>();
    for (int rank = 0; rank < 2; rank++) {
      workers.add(
          job.work(
              rank,
              2,
              Child.java(
                  ClusterWorker.class, "fit", "compression=preset=dore", "pause=" + pauseMillis)));
    }
    return workers;
  }

  private static String hash(String output) {
    return output.lines().filter(line -> line.startsWith("hash ")).findFirst().orElseThrow();
  }

  private static <T> T last(List<T> all) {
    return all.get(all.size() - 1);
  }

  private static Child kill(Child worker) throws Exception {
    worker.await("holding");
    worker.close();
    return worker;
  }

  private void goOn(int rank) throws IOException {
    Files.createFile(folder.resolve("go-" + rank));
  }

  private String status() throws Exception {
    return Child.run(Processes.gradwire("status", witness));
  }

  private void awaitStatus(String text) throws Exception {
    await(() -> status().contains(text));
  }
}
