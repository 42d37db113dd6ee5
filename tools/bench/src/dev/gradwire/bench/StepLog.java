package dev.gradwire.bench;

import static dev.gradwire.bench.FailoverWorker.WORKERS;

import java.io.BufferedReader;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.BooleanSupplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/**
 * When each worker of a job completed each step, from the lines of {@code FailoverWorker report}.
 * On Linux, Java's and Python's processes all read the same monotonic clock.
 */
final class StepLog {
  /** The rank of no worker. */
  static final int NOBODY = -1;

  private static final int CALM_STEPS = 50;
  private static final Duration PATIENCE = Duration.ofMinutes(3);
  private static final long POLL_MILLIS = 100;

  private final Ranks workers;

  /** For each rank, the nanoseconds of each step. */
  private final List<NavigableMap<Long, Long>> times =
      IntStream.range(0, WORKERS)
          .mapToObj(rank -> new ConcurrentSkipListMap<Long, Long>())
          .collect(Collectors.toList());

  StepLog(Ranks workers) {
    this.workers = workers;
    IntStream.range(0, WORKERS).forEach(this::follow);
  }

  /** Reads the lines of the process that now has this rank, until it ends. */
  void follow(int rank) {
    BufferedReader output = workers.output(rank);
    Thread reader =
        new Thread(
            () -> {
              try (output) {
                for (String line = output.readLine(); line != null; line = output.readLine()) {
                  String[] words = line.split(" ");
                  times.get(rank).put(Long.parseLong(words[0]), Long.parseLong(words[1]));
                }
              } catch (IOException expected) {
                // The job has been closed.
              }
            });
    reader.setDaemon(true);
    reader.start();
  }

  /** Waits until all the workers have taken part in many steps in a row, counted from now. */
  void awaitCalm() throws IOException, InterruptedException {
    long first = lastStepBy(System.nanoTime()) + 1;
    await(
        NOBODY,
        () -> {
          long last = times.stream().mapToLong(StepLog::lastStep).min().orElseThrow();
          return last - CALM_STEPS >= first
              && LongStream.range(last - CALM_STEPS, last)
                  .allMatch(step -> times.stream().allMatch(each -> each.containsKey(step)));
        });
  }

  /**
   * Runs {@code kill}, and returns the milliseconds until every worker but {@code lost} has
   * completed a step in which the victim had no part. That is the second after the last one that
   * any worker had completed, since the victim may have done its share of the first.
   */
  double pauseAfter(Runnable kill, int lost) throws IOException, InterruptedException {
    long start = System.nanoTime();
    kill.run();
    long killed = System.nanoTime();
    // Lets the lines from before the kill arrive.
    Thread.sleep(POLL_MILLIS);
    long step = lastStepBy(killed) + 2;
    await(lost, () -> others(lost).allMatch(rank -> lastStep(times.get(rank)) >= step));
    long end =
        others(lost)
            .mapToLong(rank -> times.get(rank).ceilingEntry(step).getValue())
            .max()
            .orElseThrow();
    return (end - start) / 1e6;
  }

  /** Counts the batches of one worker that were applied between two times. */
  long batches(int rank, long from, long to) {
    return times.get(rank).values().stream().filter(time -> from <= time && time < to).count();
  }

  private long lastStepBy(long time) {
    return times.stream()
        .flatMap(each -> each.entrySet().stream())
        .filter(entry -> entry.getValue() <= time)
        .mapToLong(Map.Entry::getKey)
        .max()
        .orElse(0);
  }

  private static long lastStep(NavigableMap<Long, Long> steps) {
    return steps.isEmpty() ? 0 : steps.lastKey();
  }

  private static IntStream others(int lost) {
    return IntStream.range(0, WORKERS).filter(rank -> rank != lost);
  }

  private void await(int lost, BooleanSupplier done) throws IOException, InterruptedException {
    long start = System.nanoTime();
    while (!done.getAsBoolean()) {
      if (others(lost).anyMatch(rank -> !workers.process(rank).isAlive())) {
        throw new IOException("a worker that was not killed has failed");
      }
      if (System.nanoTime() - start > PATIENCE.toNanos()) {
        throw new IOException(
            "the workers have not stepped together for " + PATIENCE.toMinutes() + " minutes");
      }
      Thread.sleep(POLL_MILLIS);
    }
  }
}
