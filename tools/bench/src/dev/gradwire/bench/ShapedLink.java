package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Two network namespaces and a full-duplex link of limited speed, which may have a delay in each
 * direction. It needs root and iproute2.
 */
final class ShapedLink implements AutoCloseable {
  private static final String FIRST_HOST = "10.0.0.1";

  private final List<String> namespaces = new ArrayList<>();

  /** Null with no delay. */
  private Ranks delayLine;

  ShapedLink(int megabits, int delayMillis) throws IOException {
    this(megabits, delayMillis, 32);
  }

  /**
   * With a burst of over 64 KiB, the kernel passes that much at a time, as a network card would.
   */
  ShapedLink(int megabits, int delayMillis, int burstKibibytes) throws IOException {
    try {
      for (int end = 0; end < 2; end++) {
        String name = "gradwire-" + ProcessHandle.current().pid() + "-" + end;
        run("ip netns add " + name);
        namespaces.add(name);
      }
      join(delayMillis);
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
                + Math.max(burstKibibytes, megabits / 8)
                + "kb latency 100ms");
      }
    } catch (IOException e) {
      close();
      throw new IOException("a shaped link needs root and iproute2: " + e.getMessage(), e);
    }
  }

  private void join(int delayMillis) throws IOException {
    String first = namespaces.get(0);
    String second = namespaces.get(1);
    if (delayMillis == 0) {
      run("ip link add wire netns " + first + " type veth peer wire netns " + second);
      return;
    }
    String program = Machine.file("delay_line");
    String delay = Integer.toString(delayMillis);
    delayLine = Ranks.alone("ip", "netns", "exec", first, program, delay, "wire", "other");
    delayLine.read();
    run("ip -n " + first + " link set dev other netns " + second);
    run("ip -n " + second + " link set dev other name wire");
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
    if (delayLine != null) {
      delayLine.close();
    }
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
