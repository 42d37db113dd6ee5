package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.gradwire.Checkpoints;
import dev.gradwire.Cluster;
import dev.gradwire.testing.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Workers that share no folder keep their checkpoints on {@code gradwire serve --folder}. */
final class FileServerTest {
  /** What a job prints that has one folder for all, and is never stopped. */
  private static List<String> expected;

  private final Processes job = new Processes();
  private final String address = "127.0.0.1:" + Processes.freePort();
  @TempDir Path served;
  @TempDir Path homes;

  @BeforeAll
  static void trainInOneFolder(@TempDir Path home) throws Exception {
    try (Processes plain = new Processes()) {
      Child first = plain.work(0, 2, Child.java(TableWorker.class).directory(home.toFile()));
      plain.work(1, 2, Child.java(TableWorker.class).directory(home.toFile())).finish();
      expected = resultsOf(first);
      assertEquals(3, expected.size());
    }
  }

  @AfterEach
  void close() {
    job.close();
  }

  @Test
  void killedWorkersResumeElsewhereToTheSameBits() throws Exception {
    serve("true");
    List<Child> killed = hold(11);
    assertContains(
        job.work(0, 1, worker()).fail(), "another job or trainer is using the checkpoint folder");
    killed.forEach(Child::close);
    assertResumesFrom(10);

    Cluster cluster = Cluster.builder().optFileServer(address).optToken(Processes.TOKEN).build();
    Checkpoints checkpoints = Checkpoints.in(Path.of("/run"), cluster);
    assertEquals(Checkpoints.in(served.resolve("run")).getSteps(), checkpoints.getSteps());
    checkpoints.withBest().export(homes.resolve("remote"));
    Checkpoints.in(served.resolve("run")).withBest().export(homes.resolve("local"));
    assertArrayEquals(
        Files.readAllBytes(homes.resolve("local")), Files.readAllBytes(homes.resolve("remote")));
    checkpoints.goBack(TableWorker.BEST_STEP);
    assertEquals(TableWorker.BEST_STEP, checkpoints.getSteps().get(0));
  }

  @Test
  void aJobRidesOutARestartOfAServer() throws Exception {
    Child server = serve("true");
    List<Child> workers = hold(12);
    server.close();
    release();
    workers.get(0).await("The file server " + address + " is tried again");
    serve("true");
    for (Child each : workers) {
      assertEquals(expected, resultsOf(each));
    }
  }

  @Test
  void aServerThatDiesInTheMiddleOfAWriteLeavesTheLastCheckpointGood() throws Exception {
    Child server = serve("true");
    final List<Child> workers = hold(12);
    server.close();
    // SIGXFSZ kills it once it has written a part of a file.
    server = serve("ulimit -c 0 && ulimit -f 2048");
    release();
    assertEquals(128 + 25, server.status());
    for (Child each : workers) {
      assertContains(each.fail(), "on the file server " + address + ": it cannot be reached");
    }
    assertTrue(namesIn(served.resolve("run")).stream().anyMatch(name -> name.endsWith(".partial")));
    Child.run(Processes.gradwire("inspect", served.resolve("run")));
    serve("true");
    assertResumesFrom(10);
  }

  @Test
  void aFrozenServerIsAnErrorAndNoHang() throws Exception {
    Child server = serve("true");
    List<Child> workers = hold(12);
    server.signal("STOP");
    release();
    for (Child each : workers) {
      assertContains(each.fail(), "on the file server " + address + ": it cannot be reached");
    }
  }

  @Test
  void aShardThatIsToldToStopServesItsFilesUntilTheJobHasSaved() throws Exception {
    Child server = serve("true");
    job.servers.add(address);
    List<Child> workers = hold(11);
    server.signal("TERM");
    server.await("Stopping");
    for (Child each : workers) {
      each.signal("TERM");
    }
    server.finish();
    assertEquals(11, Checkpoints.in(served.resolve("run")).getSteps().get(0));
  }

  @Test
  void workersWithNoFileServerAreToldOfIt() throws Exception {
    for (Child each : start()) {
      assertContains(each.fail(), "GRADWIRE_FILES");
    }
  }

  private Child serve(String setup) throws IOException, InterruptedException {
    ProcessBuilder command = Processes.gradwire("serve", "--address", address, "--folder", served);
    command.command().addAll(0, List.of("sh", "-c", setup + " && exec \"$@\"", "sh"));
    Child server = job.start(command);
    server.await("Serving on " + address);
    job.environment.put("GRADWIRE_FILES", address);
    return server;
  }

  /** Each has a working directory that is new, and its own. */
  private ProcessBuilder worker(Object... holds) throws IOException {
    return Child.java(TableWorker.class, holds)
        .directory(Files.createTempDirectory(homes, "worker").toFile());
  }

  private List<Child> start(Object... holds) throws IOException {
    return List.of(job.work(0, 2, worker(holds)), job.work(1, 2, worker(holds)));
  }

  private List<Child> hold(int step) throws IOException, InterruptedException {
    List<Child> workers = start(step);
    for (Child each : workers) {
      each.await("holding at " + step + ".");
    }
    return workers;
  }

  private void release() throws IOException {
    for (String home : namesIn(homes)) {
      Files.createFile(homes.resolve(home).resolve("go"));
    }
  }

  private void assertResumesFrom(int step) throws IOException, InterruptedException {
    for (Child each : start()) {
      assertEquals(expected, resultsOf(each));
      assertContains(each.output(), "starts at " + step + ".");
    }
    for (String home : namesIn(homes)) {
      assertFalse(Files.exists(homes.resolve(home).resolve("run")));
    }
  }

  private static List<String> resultsOf(Child worker) throws IOException, InterruptedException {
    return worker
        .finish()
        .lines()
        .filter(line -> line.startsWith("result "))
        .collect(Collectors.toList());
  }

  private static List<String> namesIn(Path folder) throws IOException {
    try (Stream<Path> paths = Files.list(folder)) {
      return paths.map(each -> each.getFileName().toString()).collect(Collectors.toList());
    }
  }
}
