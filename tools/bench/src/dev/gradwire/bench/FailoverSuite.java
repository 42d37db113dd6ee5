package dev.gradwire.bench;

import static dev.gradwire.bench.FailoverWorker.WORKERS;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;

/** Jobs that keep two copies of each shard, and lose a process to SIGKILL. */
final class FailoverSuite {
  private static final int KILLS = 3;
  private static final long PERIOD_MILLIS = 20_000;

  /** The process that is killed. Rank 0 is the first coordinator. */
  private enum Role {
    HOST(0, false, 2),
    COORDINATING_HOST(0, false, 0),
    SERVER(2, true, 1),
    COORDINATING_SERVER(2, true, 0),
    WORKER(2, false, 2);

    final int servers;
    final boolean isServer;
    final int rank;

    Role(int servers, boolean isServer, int rank) {
      this.servers = servers;
      this.isServer = isServer;
      this.rank = rank;
    }

    String label() {
      return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
  }

  private FailoverSuite() {}

  static List<Case> cases() {
    List<Case> cases = new ArrayList<>();
    for (Role role : Role.values()) {
      cases.add(new Case("failover/pause/" + role.label(), () -> pause(role)));
    }
    cases.add(new Case("failover/goodput", FailoverSuite::goodput));
    for (String spec : List.of("exact", "topk:0.01")) {
      cases.add(new Case("failover/cost/" + spec, () -> cost(spec)));
    }
    return cases;
  }

  /** Each kill has a new job, since a role does not come back to a restarted process. */
  private static List<Comparison> pause(Role role) throws IOException, InterruptedException {
    Comparison tuned = new Comparison("torchft", "ms");
    Comparison untuned = new Comparison("untuned", "ms");
    for (int kill = 0; kill < KILLS; kill++) {
      double ours = ourPause(role);
      tuned.ours.add(ours);
      untuned.ours.add(ours);
      tuned.theirs.add(theirPause("tuned", role.rank));
    }
    // The default settings can take a minute, and torchft has only one role.
    if (role != Role.HOST) {
      return List.of(tuned);
    }
    untuned.theirs.add(theirPause("default", role.rank));
    return List.of(tuned, untuned);
  }

  private static double ourPause(Role role) throws IOException, InterruptedException {
    try (FailoverJob job = new FailoverJob(2, role.servers, "report", "exact")) {
      return role.isServer
          ? warmedUp(job.workers).pauseAfter(() -> job.servers.kill(role.rank), StepLog.NOBODY)
          : pauseWithout(job.workers, role.rank);
    }
  }

  private static double theirPause(String settings, int rank)
      throws IOException, InterruptedException {
    try (Lighthouse lighthouse = new Lighthouse(settings);
        Ranks replicas = lighthouse.startReplicas()) {
      return pauseWithout(replicas, rank);
    }
  }

  private static double pauseWithout(Ranks workers, int rank)
      throws IOException, InterruptedException {
    return warmedUp(workers).pauseAfter(() -> workers.kill(rank), rank);
  }

  /** Returns at a random point of a step. */
  private static StepLog warmedUp(Ranks workers) throws IOException, InterruptedException {
    StepLog log = new StepLog(workers);
    log.awaitCalm();
    Thread.sleep(ThreadLocalRandom.current().nextLong(200));
    return log;
  }

  /** One job has a calm period, a period for each worker's death, and another calm one. */
  private static List<Comparison> goodput() throws IOException, InterruptedException {
    try (FailoverJob job = new FailoverJob(2, 0, "report", "exact")) {
      StepLog log = warmedUp(job.workers);
      // Until then the JVMs are still compiling, which would slow the calm side.
      Thread.sleep(PERIOD_MILLIS);
      long start = System.nanoTime();
      Thread.sleep(PERIOD_MILLIS);
      long firstKill = System.nanoTime();
      for (int rank = 0; rank < WORKERS; rank++) {
        killAndRestart(job.workers, log, rank);
      }
      long calmAgain = System.nanoTime();
      Thread.sleep(PERIOD_MILLIS);
      long end = System.nanoTime();
      log.awaitCalm();
      double calm =
          (firstKill - start + end - calmAgain)
              / (records(log, start, firstKill) + records(log, calmAgain, end));
      double killed = (calmAgain - firstKill) / records(log, firstKill, calmAgain);
      return List.of(Comparison.once("calm", "us", killed / 1000, calm / 1000));
    }
  }

  /** Takes one period. On few cores, a job that lacks a worker may be no slower, so this checks. */
  private static void killAndRestart(Ranks workers, StepLog log, int rank)
      throws IOException, InterruptedException {
    long start = System.nanoTime();
    workers.kill(rank);
    workers.restart(rank);
    long restarted = System.nanoTime();
    log.follow(rank);
    Thread.sleep(PERIOD_MILLIS - (restarted - start) / 1_000_000);
    if (log.batches(rank, restarted, System.nanoTime()) == 0) {
      throw new IOException("worker " + rank + " has not come back in time for the next kill");
    }
  }

  private static double records(StepLog log, long from, long to) {
    return FailoverWorker.SHARE
        * IntStream.range(0, WORKERS).mapToLong(rank -> log.batches(rank, from, to)).sum();
  }

  private static List<Comparison> cost(String spec) throws IOException {
    try (FailoverJob two = new FailoverJob(2, 0, "turns", spec);
        FailoverJob one = new FailoverJob(1, 0, "turns", spec)) {
      return List.of(two.workers.against("plain", one.workers));
    }
  }
}
