package dev.gradwire.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.gradwire.testing.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Kills and pauses the processes of one job with two copies, each once the last is mended. Every
 * worker checks each of its steps. The last worker is spared, and watched for leaks.
 */
final class FailoverSoak {
  private static final int WORKERS = 4;
  private static final Pattern VIEW = Pattern.compile("View (\\d+)\\. Copies of each shard: 2");

  private final Random random = new Random();
  private final Processes job;
  private final Path stop;
  private final String witness = "127.0.0.1:" + Processes.freePort();

  /** By name. */
  private final Map<String, Callable<Child>> starters = new TreeMap<>();

  private final Map<String, Child> running = new TreeMap<>();
  private final Map<String, Integer> strikes = new TreeMap<>();

  FailoverSoak(Processes job, Path folder, int servers) {
    this.job = job;
    stop = folder.resolve("stop-" + servers);
    job.environment.putAll(Map.of("GRADWIRE_COPIES", "2", "GRADWIRE_STORE", witness));
    starters.put(
        "witness", () -> job.start(Processes.gradwire("serve", "--witness", "--address", witness)));
    for (int i = 0; i < servers; i++) {
      int place = i;
      starters.put("server " + i, () -> job.serve(place));
    }
    for (int i = 0; i < WORKERS; i++) {
      int rank = i;
      starters.put(
          "worker " + i,
          () ->
              job.work(
                  rank,
                  WORKERS,
                  Processes.command(Processes.program("tests/soak_worker"), "survive", stop)));
    }
  }

  /** Returns what it measured of the spared worker, before each strike. */
  List<List<long[]>> run(Duration time) throws Exception {
    for (String name : starters.keySet()) {
      running.put(name, starters.get(name).call());
    }
    String spared = "worker " + (WORKERS - 1);
    List<String> victims = new ArrayList<>(starters.keySet());
    victims.remove(spared);
    List<List<long[]>> samples = new ArrayList<>();
    long view = awaitWhole(0);
    for (Instant end = Instant.now().plus(time);
        Instant.now().isBefore(end);
        view = awaitWhole(view)) {
      Thread.sleep(random.nextInt(1000));
      samples.add(List.of(Soak.measure(running.get(spared))));
      strike(victims.get(random.nextInt(victims.size())));
    }
    Files.createFile(stop);
    Set<String> ends = new TreeSet<>();
    for (int rank = 0; rank < WORKERS; rank++) {
      running
          .get("worker " + rank)
          .finish()
          .lines()
          .filter(line -> line.startsWith("ends with"))
          .forEach(ends::add);
    }
    assertEquals(1, ends.size(), ends::toString);
    System.out.println("Struck " + strikes + ". Every worker " + ends.iterator().next() + ".");
    return samples;
  }

  private void strike(String name) throws Exception {
    Child victim = running.get(name);
    boolean pauses = !name.equals("witness") && random.nextInt(8) == 0;
    strikes.merge((pauses ? "paused " : "killed ") + name, 1, Integer::sum);
    if (pauses) {
      victim.signal("STOP");
      await(() -> !status().contains("  " + name + " at "));
      victim.signal("CONT");
    } else {
      victim.close();
      running.put(name, starters.get(name).call());
    }
  }

  /** Waits for a later view, in which every process is well and has its share. */
  private long awaitWhole(long before) throws Exception {
    long[] view = {0};
    int holders = job.servers.isEmpty() ? WORKERS : job.servers.size();
    await(
        () -> {
          String status = status();
          Matcher found = VIEW.matcher(status);
          view[0] = found.find() ? Long.parseLong(found.group(1)) : 0;
          return view[0] > before
              && count(status, ": shards \\d") == holders
              && count(status, ": shards ") == WORKERS + job.servers.size()
              && count(status, "\\d  training") == WORKERS;
        });
    return view[0];
  }

  private void await(Callable<Boolean> condition) throws Exception {
    for (Instant end = Instant.now().plusSeconds(120); !condition.call(); Thread.sleep(100)) {
      for (Map.Entry<String, Child> each : running.entrySet()) {
        assertTrue(each.getValue().isAlive(), each.getKey() + ":\n" + each.getValue().output());
      }
      if (Instant.now().isAfter(end)) {
        throw new AssertionError("the job was not mended:\n" + status());
      }
    }
  }

  private String status() throws IOException, InterruptedException {
    try (Child status = Child.start(Processes.gradwire("status", witness))) {
      status.status();
      return status.output();
    }
  }

  private static long count(String text, String pattern) {
    return Pattern.compile(pattern).matcher(text).results().count();
  }
}
