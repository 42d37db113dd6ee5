package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Two network namespaces and a full-duplex link of limited speed. It needs root and iproute2. */
final class ShapedLink implements AutoCloseable {
  private static final String FIRST_HOST = "10.0.0.1";

  private final List<String> namespaces = new ArrayList<>();

  ShapedLink(int megabits) throws IOException {
    try {
      for (int end = 0; end < 2; end++) {
        String name = "gradwire-" + ProcessHandle.current().pid() + "-" + end;
        run("ip netns add " + name);
        namespaces.add(name);
      }
      run(
          "ip link add wire netns "
              + namespaces.get(0)
              + " type veth peer wire netns "
              + namespaces.get(1));
      for (int end = 0; end < 2; end++) {
        String inside = " -n " + namespaces.get(end);
        run("ip" + inside + " address add 10.0.0." + (end + 1) + "/24 dev wire");
        run("ip" + inside + " link set wire up");
        run("ip" + inside + " link set lo up");
        run(
            "tc"
                + inside
                + " qdisc add dev wire root tbf rate "
                + megabits
                + "mbit burst "
                // A millisecond's worth, without which the timer would limit a fast link.
                + Math.max(32, megabits / 8)
                + "kb latency 100ms");
      }
    } catch (IOException e) {
      close();
      throw new IOException("a shaped link needs root and iproute2: " + e.getMessage(), e);
    }
  }

  /** Starts a job of two processes, one at each end. */
  Ranks start(List<String> command) throws IOException {
    return new Ranks(
        2,
        FIRST_HOST,
        end -> {
          List<String> words =
              new ArrayList<>(
                  List.of(
                      "ip",
                      "netns",
                      "exec",
                      namespaces.get(end),
                      "env",
                      "GLOO_SOCKET_IFNAME=wire"));
          words.addAll(command);
          return words;
        });
  }

  @Override
  public void close() throws IOException {
    for (String name : namespaces) {
      run("ip netns delete " + name);
    }
  }

  private static void run(String command) throws IOException {
    if (new ProcessBuilder(command.split(" ")).inheritIO().start().onExit().join().exitValue()
        != 0) {
      throw new IOException(command + " failed");
    }
  }
}
