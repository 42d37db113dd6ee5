package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** The processes of a job of {@link FailoverWorker}s, with its witness and dedicated servers. */
final class FailoverJob implements AutoCloseable {
  final Ranks workers;
  final Ranks servers;

  private final List<Ranks> started = new ArrayList<>();
  private final List<String> variables =
      new ArrayList<>(List.of("GRADWIRE_INSECURE=true", "GRADWIRE_TOKEN=failover"));

  /** With no servers, the workers host the shards. The arguments are those of the workers. */
  FailoverJob(int copies, int serverCount, String... arguments) throws IOException {
    try {
      if (copies > 1) {
        List<String> witness = freeAddresses(1);
        serve(witness, "--witness");
        variables.add("GRADWIRE_COPIES=" + copies);
        variables.add("GRADWIRE_STORE=" + witness.get(0));
      }
      List<String> addresses = freeAddresses(serverCount);
      servers = serve(addresses);
      if (serverCount > 0) {
        variables.add("GRADWIRE_SERVERS=" + String.join(",", addresses));
      }
      List<String> command = Machine.java(FailoverWorker.class, variables, arguments);
      workers = new Ranks(FailoverWorker.WORKERS, Ranks.LOOPBACK, rank -> command);
      started.add(0, workers);
    } catch (IOException e) {
      close();
      throw e;
    }
  }

  private static List<String> freeAddresses(int count) throws IOException {
    List<String> addresses = new ArrayList<>();
    while (addresses.size() < count) {
      addresses.add(Ranks.LOOPBACK + ":" + Ranks.freePort());
    }
    return addresses;
  }

  /** Starts a server at each address, and waits until all listen. */
  private Ranks serve(List<String> addresses, String... options) throws IOException {
    Ranks ranks =
        new Ranks(
            addresses.size(),
            Ranks.LOOPBACK,
            rank -> {
              List<String> command = new ArrayList<>(List.of("env"));
              command.addAll(variables);
              command.addAll(List.of(Machine.file("../../cc/cli/gradwire"), "serve"));
              command.addAll(List.of(options));
              command.addAll(List.of("--address", addresses.get(rank)));
              return command;
            });
    started.add(0, ranks);
    for (int rank = 0; rank < addresses.size(); rank++) {
      if (ranks.output(rank).readLine() == null) {
        throw new IOException("the server at " + addresses.get(rank) + " has failed");
      }
    }
    return ranks;
  }

  @Override
  public void close() {
    started.forEach(Ranks::close);
  }
}
