package dev.gradwire.bench;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.function.IntFunction;

/** The processes of one job, which share out the cores and answer with lines of numbers. */
final class Ranks implements AutoCloseable {
  static final String LOOPBACK = "127.0.0.1";

  private final List<ProcessBuilder> builders = new ArrayList<>();
  private final List<Process> processes = new ArrayList<>();
  private final List<BufferedReader> outputs = new ArrayList<>();

  /** {@code host} is that of rank 0. */
  Ranks(int count, String host, IntFunction<List<String>> command) throws IOException {
    int port = freePort();
    int cores = Runtime.getRuntime().availableProcessors();
    Map<String, String> common =
        Map.of(
            "WORLD_SIZE", Integer.toString(count),
            "MASTER_ADDR", host,
            "MASTER_PORT", Integer.toString(port),
            "GRADWIRE_TOKEN", UUID.randomUUID().toString(),
            "GLOO_SOCKET_IFNAME", "lo",
            "OMP_NUM_THREADS", Integer.toString(Math.max(1, cores / Math.max(1, count))));
    for (int rank = 0; rank < count; rank++) {
      ProcessBuilder builder = new ProcessBuilder(command.apply(rank));
      builder.environment().putAll(common);
      builder.environment().put("RANK", Integer.toString(rank));
      builders.add(builder.redirectError(ProcessBuilder.Redirect.INHERIT));
      processes.add(builder.start());
      outputs.add(outputOf(processes.get(rank)));
    }
  }

  private static BufferedReader outputOf(Process process) {
    return new BufferedReader(
        new InputStreamReader(process.getInputStream(), StandardCharsets.UTF_8));
  }

  static int freePort() throws IOException {
    try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return free.getLocalPort();
    }
  }

  static Ranks alone(String... command) throws IOException {
    return alone(List.of(command));
  }

  static Ranks alone(List<String> command) throws IOException {
    return new Ranks(1, LOOPBACK, rank -> command);
  }

  /** Times two jobs whose answers are milliseconds, and then a result that they must agree on. */
  Comparison against(String peer, Ranks theirs) {
    for (int turn = 0; turn < 3; turn++) {
      Agreement.check(ask()[1], theirs.ask()[1]);
    }
    return Comparison.inTurns(
        peer, times -> times.add(ask()[0]), times -> times.add(theirs.ask()[0]));
  }

  /** Times the two sides of one process, which answers with the milliseconds of each. */
  Comparison bothSides(String peer) {
    double[] last = new double[1];
    return Comparison.inTurns(
        peer,
        times -> {
          double[] answer = ask();
          times.add(answer[0]);
          last[0] = answer[1];
        },
        times -> times.add(last[0]));
  }

  /** Gives each a line of words, and returns what {@link #read} does. */
  double[] ask(String... words) {
    try {
      for (Process each : processes) {
        each.getOutputStream()
            .write((String.join(" ", words) + "\n").getBytes(StandardCharsets.UTF_8));
        each.getOutputStream().flush();
      }
      return read();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Reads a line from each, and returns the largest number at each place. */
  double[] read() throws IOException {
    double[] largest = null;
    for (BufferedReader output : outputs) {
      String line = output.readLine();
      if (line == null) {
        throw new IOException("a worker has failed");
      }
      double[] numbers = Arrays.stream(line.split(" ")).mapToDouble(Double::parseDouble).toArray();
      double[] before = largest == null ? numbers : largest;
      Arrays.setAll(numbers, i -> Math.max(numbers[i], before[i]));
      largest = numbers;
    }
    return largest;
  }

  Process process(int rank) {
    return processes.get(rank);
  }

  BufferedReader output(int rank) {
    return outputs.get(rank);
  }

  /** Sends SIGKILL. What the process has written can still be read. */
  void kill(int rank) {
    processes.get(rank).toHandle().destroyForcibly();
  }

  /** Starts a rank again, as soon as its process has ended. */
  void restart(int rank) throws IOException {
    processes.get(rank).onExit().join();
    processes.set(rank, builders.get(rank).start());
    outputs.set(rank, outputOf(processes.get(rank)));
  }

  @Override
  public void close() {
    processes.forEach(Process::destroyForcibly);
    processes.forEach(each -> each.onExit().join());
  }
}
