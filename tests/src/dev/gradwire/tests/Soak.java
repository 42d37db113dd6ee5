package dev.gradwire.tests;

import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.gradwire.testing.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Kills the processes of a job at random for a long time. Servers die in the first half, while the
 * same workers are watched for leaks, and workers in the second, while the servers are. With
 * "copies" it does a {@link FailoverSoak} instead: one with no servers, and then one with three.
 */
public final class Soak {
  private static final String[] GAUGES = {"MiB", "threads", "files"};
  private static final int[] ALLOWED_GROWTH = {8, 4, 4};

  private final Random random = new Random();
  private final Processes job;
  private final Path run;
  private final List<Child> servers = new ArrayList<>();
  private final List<Child> workers = new ArrayList<>();
  private boolean flat = true;

  private Soak(Processes job, Path folder) {
    this.job = job;
    run = folder.resolve("run");
  }

  public static void main(String[] args) throws Exception {
    boolean hasCopies = args.length == 2 && args[1].equals("copies");
    if (args.length != (hasCopies ? 2 : 1) || !args[0].matches("[1-9]\\d{0,3}")) {
      System.out.println(
          "Soaks a job for some minutes: tools/bazel run //tests:soak -- 30 [copies]");
      System.exit(List.of(args).contains("--help") ? 0 : 2);
    }
    Path folder = Files.createTempDirectory("soak");
    Duration half = Duration.ofMinutes(Integer.parseInt(args[0])).dividedBy(2);
    for (int servers : hasCopies ? List.of(0, 3) : List.of(2)) {
      try (Processes job = new Processes()) {
        if (hasCopies) {
          assertTrue(
              isFlat("spared worker", new FailoverSoak(job, folder, servers).run(half)),
              "something grew");
        } else {
          new Soak(job, folder).soak(half);
        }
      }
    }
    try (Stream<Path> files = Files.walk(folder)) {
      files.sorted(Comparator.reverseOrder()).forEach(file -> file.toFile().delete());
    }
  }

  private void soak(Duration half) throws Exception {
    servers.add(job.serve(0));
    servers.add(job.serve(1));
    startWorkers();
    while (!Files.isDirectory(run) || !String.join(" ", run.toFile().list()).contains("000002")) {
      assertTrue(workers.get(0).isAlive(), workers.get(0).output());
      Thread.sleep(100);
    }
    watch("worker", workers, half, this::killServer);
    watch("server", servers, half, this::killWorker);
    Files.createFile(Path.of(run + ".stop"));
    for (Child each : workers) {
      each.status();
    }
    System.out.print(Child.run(worker("audit")));
    assertTrue(flat, "something grew");
  }

  private void killServer() throws IOException, InterruptedException {
    int index = random.nextInt(servers.size());
    servers.get(index).close();
    servers.set(index, job.serve(index));
  }

  private void killWorker() throws IOException, InterruptedException {
    workers.get(random.nextInt(workers.size())).close();
    for (Child each : workers) {
      each.fail();
    }
    startWorkers();
  }

  private void startWorkers() throws IOException {
    workers.clear();
    for (int rank = 0; rank < 4; rank++) {
      workers.add(job.work(rank, 4, worker("train")));
    }
  }

  private ProcessBuilder worker(String mode) {
    return Processes.command(Processes.program("tests/soak_worker"), mode, run);
  }

  private void watch(String kind, List<Child> watched, Duration time, Kill kill) throws Exception {
    List<List<long[]>> samples = new ArrayList<>();
    for (Instant end = Instant.now().plus(time); Instant.now().isBefore(end); kill.run()) {
      Thread.sleep(5000 + random.nextInt(15_000));
      List<long[]> sample = new ArrayList<>();
      for (Child each : watched) {
        assertTrue(each.isAlive(), each.output());
        sample.add(measure(each));
      }
      samples.add(sample);
    }
    flat &= isFlat(kind, samples);
  }

  /** Compares the second quarter of the samples with the last, by their medians. */
  private static boolean isFlat(String kind, List<List<long[]>> samples) {
    boolean isFlat = true;
    int kills = samples.size();
    for (int i = 0; i < samples.get(0).size(); i++) {
      System.out.printf("%s %d, through %d kills:", kind, i, kills);
      for (int gauge = 0; gauge < GAUGES.length; gauge++) {
        long early = median(samples.subList(kills / 4, kills / 2), i, gauge);
        long late = median(samples.subList(kills * 3 / 4, kills), i, gauge);
        System.out.printf("  %d -> %d %s", early, late, GAUGES[gauge]);
        isFlat &= late - early <= ALLOWED_GROWTH[gauge];
      }
      System.out.println();
    }
    return isFlat;
  }

  static long[] measure(Child child) throws IOException {
    Path proc = Path.of("/proc", Long.toString(child.pid()));
    return new long[] {
      Processes.mebibytes(child, "RssAnon"),
      proc.resolve("task").toFile().list().length,
      proc.resolve("fd").toFile().list().length
    };
  }

  private static long median(List<List<long[]>> samples, int process, int gauge) {
    return samples.stream()
        .map(sample -> sample.get(process)[gauge])
        .sorted()
        .collect(Collectors.toList())
        .get(samples.size() / 2);
  }

  private interface Kill {
    void run() throws IOException, InterruptedException;
  }
}
