package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.gradwire.testing.Child;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What a process that serves one job after another keeps, and what it does at its limits. */
class ServerLimitsTest {
  /** With Adam and two workers, a job on a model of this size takes five times as much. */
  private static final int MODEL_MIB = 96;

  private final Processes job = new Processes();

  @AfterEach
  void killAll() {
    job.close();
  }

  @Test
  void aServerGivesEachJobsMemoryBack() throws Exception {
    Child server = job.serve(0);
    long idle = Processes.mebibytes(server, "RssAnon");
    for (int turn = 0; turn < 6; turn++) {
      for (Child each : workers(2, "visit", MODEL_MIB)) {
        each.finish();
      }
      long kept = Processes.mebibytes(server, "RssAnon") - idle;
      assertTrue(kept < MODEL_MIB, kept + " MiB are kept after job " + turn);
    }
  }

  /** A library must leave malloc's settings alone, and only one arena can be emptied. */
  @Test
  void aWorkerThatHostsAShardKeepsNothingOfIt() throws Exception {
    job.environment.put("MALLOC_ARENA_MAX", "1");
    for (Child each : workers(2, "stay", MODEL_MIB)) {
      List<Long> sizes = mebibytesIn(each.finish());
      assertEquals(6, sizes.size());
      assertTrue(sizes.stream().allMatch(size -> size < 2 * MODEL_MIB), sizes + " MiB");
    }
  }

  /** Worker 0 has the weights, and half of them again in its shard with two moments. */
  @Test
  void aCheckpointAddsOneCopyOfAWorkersOwnState(@TempDir Path folder) throws Exception {
    List<Child> workers = new ArrayList<>();
    for (int rank = 0; rank < 2; rank++) {
      ProcessBuilder command =
          Processes.command(Processes.program("tests/soak_worker"), "save", MODEL_MIB);
      workers.add(job.work(rank, 2, command.directory(folder.toFile())));
    }
    for (Child each : workers) {
      List<Long> peaks = mebibytesIn(each.finish());
      assertTrue(peaks.get(1) - peaks.get(0) < 2.75 * MODEL_MIB, peaks + " MiB");
    }
  }

  @Test
  void aServerRefusesAShardBeyondItsOwnLimitAndServesTheNext() throws Exception {
    Child server = job.serve(0, "ulimit -d 1000000");
    assertContains(workers(1, "visit", 1000).get(0).fail(), "this server has room for 1024000000");
    workers(1, "visit", 1).get(0).finish();
    assertTrue(server.isAlive());
  }

  @Test
  void aServerThatHadTooFewThreadsForOneJobServesTheNext() throws Exception {
    // Each thread takes 4 GiB of address space, and there is room for five more.
    Child server = job.serve(0, "ulimit -s " + (4 << 20));
    long limit = (Processes.mebibytes(server, "VmSize") + 5 * 4096 + 3072) << 20;
    Child.run(Processes.command("prlimit", "--pid=" + server.pid(), "--as=" + limit));
    List<Child> many = workers(12, "visit", 1);
    server.await("Could not create");
    many.forEach(Child::close);
    workers(1, "visit", 1).get(0).finish();
  }

  private static List<Long> mebibytesIn(String output) {
    return Pattern.compile("(\\d+) kB")
        .matcher(output)
        .results()
        .map(match -> Long.parseLong(match.group(1)) / 1024)
        .collect(Collectors.toList());
  }

  private List<Child> workers(int count, String mode, int mebibytes) throws IOException {
    List<Child> workers = new ArrayList<>();
    for (int rank = 0; rank < count; rank++) {
      workers.add(job.work(rank, count, Processes.command("tests/soak_worker", mode, mebibytes)));
    }
    return workers;
  }
}
