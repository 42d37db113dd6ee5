package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * The lighthouse of a torchft job. torchft listens on every address and looks up its callers'
 * names, so the job gets a network namespace that has nothing but loopback.
 */
final class Lighthouse implements AutoCloseable {
  private static final String SET_UP = "ip link set lo up && hostname localhost && exec \"$@\"";

  private final List<String> script;
  private final Ranks server;

  /** torchft_worker.py names the settings. */
  Lighthouse(String settings) throws IOException {
    script =
        List.of(
            "env",
            "TORCHFT_USE_OTEL=false",
            "RUST_LOG=error",
            "TORCH_CPP_LOG_LEVEL=ERROR",
            Machine.hugePages(true),
            Machine.python("torchft"),
            Machine.file("training/torchft_worker.py"),
            settings);
    server =
        Ranks.alone(under("unshare", "--map-root-user", "--net", "--uts", "sh", "-c", SET_UP, "-"));
  }

  /** Starts the replica groups. Call it once. */
  Ranks startReplicas() throws IOException {
    int port = (int) server.read()[0];
    String target = "--target=" + server.process(0).pid();
    List<String> command =
        under("nsenter", target, "--user", "--preserve-credentials", "--net", "--uts");
    command.addAll(List.of(Integer.toString(port), ClusterSuite.FASHION));
    return new Ranks(FailoverWorker.WORKERS, Ranks.LOOPBACK, rank -> command);
  }

  private List<String> under(String... wrapper) {
    List<String> command = new ArrayList<>(List.of(wrapper));
    command.addAll(script);
    return command;
  }

  @Override
  public void close() {
    server.close();
  }
}
