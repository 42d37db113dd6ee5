package dev.gradwire.tests;

import dev.gradwire.testing.Child;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The workers and servers of one test, all on loopback. Closing kills them. */
final class Processes implements AutoCloseable {
  static final String TOKEN = "the-secret-of-this-test";

  /** The addresses of the dedicated servers. With none, workers host the shards. */
  final List<String> servers = new ArrayList<>();

  /** What every process gets in its environment. */
  final Map<String, String> environment = new HashMap<>();

  final int port = freePort();
  private final List<Child> children = new ArrayList<>();

  static ProcessBuilder command(Object... words) {
    ProcessBuilder command =
        new ProcessBuilder(Stream.of(words).map(Object::toString).collect(Collectors.toList()));
    command.environment().put("GRADWIRE_TOKEN", TOKEN);
    return command;
  }

  static String program(String path) {
    return System.getProperty("gradwire.runfiles") + "/" + path;
  }

  static ProcessBuilder gradwire(Object... words) {
    return command(
        Stream.concat(Stream.of(program("cc/cli/gradwire")), Stream.of(words)).toArray());
  }

  /** Returns {@code gradwire launch}, with these flags, round another command. */
  static ProcessBuilder launch(ProcessBuilder worker, Object... flags) {
    List<String> words =
        gradwire(Stream.concat(Stream.of("launch"), Stream.of(flags)).toArray()).command();
    words.add("--");
    words.addAll(worker.command());
    worker.environment().remove("GRADWIRE_TOKEN");
    return worker.command(words);
  }

  Child start(ProcessBuilder command) throws IOException {
    command.environment().putAll(environment);
    Child child = Child.start(command);
    children.add(child);
    return child;
  }

  /** Starts server number {@code index}: the next, or one that has ended, at its old address. */
  Child serve(int index) throws IOException, InterruptedException {
    return serve(index, "true");
  }

  /** Does the same after a shell command, such as {@code ulimit -v 100}. */
  Child serve(int index, String setup) throws IOException, InterruptedException {
    if (index == servers.size()) {
      servers.add("127.0.0.1:" + freePort());
    }
    ProcessBuilder command = gradwire("serve", "--address", servers.get(index));
    command.command().addAll(0, List.of("sh", "-c", setup + " && exec \"$@\"", "sh"));
    Child server = start(command);
    server.await("Serving on " + servers.get(index));
    return server;
  }

  Child work(int rank, int workers, ProcessBuilder command) throws IOException {
    Map<String, String> variables = command.environment();
    variables.put("RANK", Integer.toString(rank));
    variables.put("WORLD_SIZE", Integer.toString(workers));
    variables.put("MASTER_ADDR", "127.0.0.1");
    variables.put("MASTER_PORT", Integer.toString(port));
    variables.put("GRADWIRE_TOKEN", TOKEN);
    variables.put("OMP_NUM_THREADS", "1");
    variables.putIfAbsent("GRADWIRE_SERVERS", String.join(",", servers));
    return start(command);
  }

  @Override
  public void close() {
    children.forEach(Child::close);
  }

  /** Returns one of the sizes in a process's status, such as RssAnon. */
  static long mebibytes(Child child, String size) throws IOException {
    String status = Files.readString(Path.of("/proc", Long.toString(child.pid()), "status"));
    return Long.parseLong(status.replaceFirst("(?s).*" + size + ":\\s*(\\d+).*", "$1")) / 1024;
  }

  static int freePort() {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    } catch (IOException e) {
      throw new AssertionError(e);
    }
  }
}
