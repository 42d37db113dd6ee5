package dev.gradwire.bench;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import dev.gradwire.examples.Ratings;
import dev.gradwire.examples.Recommender;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.SplittableRandom;
import java.util.regex.Pattern;

/** Embedding tables, and embeddings that are updated by rows. */
final class TableSuite {
  private static final Tables USUAL = new Tables(26, 10_000_000, 64);
  private static final Pattern SERVED = Pattern.compile("served model: ([\\d.]+)");

  private TableSuite() {}

  static List<Case> cases() {
    return List.of(
        new Case("table/batch/djl", TableSuite::againstDjl),
        new Case("table/batch/adagrad", () -> against(USUAL, "tables", 1, "torch", "fbgemm")),
        new Case("table/batch/rowwise", () -> against(USUAL, "rowwise", 1, "fbgemm-rowwise")),
        new Case(
            "table/sparse", () -> against(new Tables(1, 1 << 21, 32), "sparse", 1, "torch-adam")),
        new Case("table/cluster", () -> against(USUAL, "tables", 2, "torchrec")),
        new Case("table/scale", TableSuite::scale),
        new Case("table/memory", TableSuite::memory),
        new Case("table/large", TableSuite::large),
        new Case("table/ratings", TableSuite::ratings));
  }

  private static List<Comparison> against(Tables tables, String kind, int workers, String... peers)
      throws IOException {
    List<Comparison> all = new ArrayList<>();
    for (String peer : peers) {
      List<String> command =
          new ArrayList<>(
              List.of(
                  "env",
                  "PYTHONWARNINGS=ignore",
                  "LOCAL_WORLD_SIZE=" + workers,
                  Machine.hugePages(true),
                  Machine.python("torchrec"),
                  Machine.file("training/table_worker.py")));
      command.addAll(List.of(tables.arguments(peer)));
      List<String> withJemalloc = Machine.withJemalloc(command);
      List<String> own = tables.worker(kind);
      Comparison best = null;
      for (List<String> each : List.of(command, withJemalloc)) {
        try (Ranks ours = new Ranks(workers, Ranks.LOOPBACK, rank -> own);
            Ranks theirs = new Ranks(workers, Ranks.LOOPBACK, rank -> each)) {
          Comparison one = ours.against(peer.split("-")[0], theirs);
          best = best == null || one.ratio() < best.ratio() ? one : best;
        }
      }
      all.add(best);
    }
    return all;
  }

  private static List<Comparison> againstDjl() throws IOException {
    List<String> stock =
        Machine.java(TableWorker.class, List.of(Machine.hugePages(true)), USUAL.arguments("djl"));
    try (Ranks ours = Ranks.alone(USUAL.worker("sgd"));
        Ranks theirs = Ranks.alone(stock)) {
      Agreement.check(ours.ask("once")[1], theirs.ask("once")[1]);
      return List.of(
          Comparison.brieflyInTurns(
              "djl-huge",
              times -> times.add(ours.ask()[0]),
              times -> times.add(theirs.ask("once")[0])));
    }
  }

  private static List<Comparison> scale() throws IOException {
    try (Ranks all = Ranks.alone(USUAL.worker("tables"));
        Ranks tenth = Ranks.alone(new Tables(26, 1_000_000, 64).worker("tables"))) {
      return List.of(
          Comparison.inTurns(
              "tenth", times -> times.add(all.ask()[0]), times -> times.add(tenth.ask()[0])));
    }
  }

  private static List<Comparison> memory() throws IOException {
    List<Comparison> all = new ArrayList<>();
    for (String kind : List.of("tables", "rowwise")) {
      try (Ranks worker = Ranks.alone(USUAL.worker(kind))) {
        double[] growth = worker.ask("growth");
        double floats = USUAL.width + (kind.equals("rowwise") ? 1 : USUAL.width);
        String optimizer = kind.equals("rowwise") ? kind : "adagrad";
        all.add(
            Comparison.once("rows", "MiB", growth[0], floats * Float.BYTES * USUAL.rows / 0x1p20)
                .within(optimizer));
        all.add(
            Comparison.once("median", "ms", growth[2], growth[1]).within(optimizer + "/longest"));
      }
    }
    return all;
  }

  /**
   * Two workers that the system holds to 1 GiB fill a table and save it, and two more resume it.
   */
  private static List<Comparison> large() throws IOException {
    try (Scratch folder = new Scratch()) {
      List<Comparison> all = new ArrayList<>();
      for (int shards : new int[] {2, 3}) {
        List<String> addresses = new ArrayList<>();
        while (addresses.size() < shards) {
          addresses.add(Ranks.LOOPBACK + ":" + Ranks.freePort());
        }
        List<String> worker = new ArrayList<>(List.of("prlimit", "--data=" + (1 << 30)));
        worker.addAll(
            Machine.java(
                TableWorker.class,
                List.of(
                    "GRADWIRE_INSECURE=true",
                    "GRADWIRE_TOKEN=large",
                    "JAVA_TOOL_OPTIONS=-Xmx128m",
                    "GRADWIRE_SERVERS=" + String.join(",", addresses)),
                "large",
                "1",
                "8000000",
                "64",
                folder.path.toString()));
        try (Ranks servers =
                new Ranks(
                    shards,
                    Ranks.LOOPBACK,
                    rank ->
                        List.of(
                            "env",
                            "GRADWIRE_INSECURE=true",
                            "GRADWIRE_TOKEN=large",
                            Machine.file("../../cc/cli/gradwire"),
                            "serve",
                            "--address",
                            addresses.get(rank)));
            Ranks workers = new Ranks(2, Ranks.LOOPBACK, rank -> worker)) {
          Objects.requireNonNull(servers);
          double[] answer = workers.read();
          all.add(
              Comparison.once("table", "MiB", answer[0], answer[1])
                  .within(shards == 2 ? "saved" : "resumed"));
        }
      }
      return all;
    }
  }

  private static List<Comparison> ratings() throws IOException, InterruptedException {
    Comparison errors = new Comparison("torch", "1e-3");
    try (Scratch folder = new Scratch();
        NDManager manager = NDManager.newBaseManager()) {
      Ratings ratings = new Ratings();
      NDList arrays = ratings.arrays(manager, true).addAll(ratings.arrays(manager, false));
      for (int i = 0; i < arrays.size(); i++) {
        arrays.get(i).setName((i < 5 ? "train" : "test") + i % 5);
      }
      Path file = folder.path.resolve("ratings.npz");
      try (OutputStream out = Files.newOutputStream(file)) {
        arrays.encode(out, NDList.Encoding.NPZ);
      }
      for (int seed = 1; seed <= 3; seed++) {
        Process example =
            new ProcessBuilder(
                    Machine.java(
                        Recommender.class, List.of(), "--folder=" + folder.path, "--seed=" + seed))
                .redirectError(ProcessBuilder.Redirect.INHERIT)
                .start();
        String output = new String(example.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        errors.ours.add(
            1000
                * Double.parseDouble(
                    SERVED.matcher(output).results().findFirst().orElseThrow().group(1)));
        try (Ranks peer =
            Ranks.alone(Machine.torch("training/ratings_worker.py", file.toString(), "" + seed))) {
          errors.theirs.add(1000 * peer.read()[0]);
        }
      }
    }
    return List.of(errors);
  }

  /** So many tables, with so many rows in all, and batches for them. */
  private static final class Tables {
    private static final int BATCHES = 256;

    final int count;
    final int rows;
    final int width;
    private Path ids;

    Tables(int count, int rows, int width) {
      this.count = count;
      this.rows = rows;
      this.width = width;
    }

    List<String> worker(String kind) throws IOException {
      return Machine.java(TableWorker.class, List.of("GRADWIRE_INSECURE=true"), arguments(kind));
    }

    String[] arguments(String kind) throws IOException {
      if (ids == null) {
        ids = Files.write(Files.createTempFile("gradwire-bench", ".ids"), draw());
        ids.toFile().deleteOnExit();
      }
      return new String[] {kind, "" + count, "" + rows / count, "" + width, ids.toString()};
    }

    /** The id of rank r comes as often as 1/r, and the ranks are scattered over the table. */
    private byte[] draw() {
      ByteBuffer bytes =
          ByteBuffer.allocate(BATCHES * count * TableWorker.BATCH * Long.BYTES)
              .order(ByteOrder.LITTLE_ENDIAN);
      SplittableRandom random = new SplittableRandom(1);
      int size = rows / count;
      while (bytes.hasRemaining()) {
        bytes.putLong((long) Math.pow(size + 1, random.nextDouble()) * 2_654_435_761L % size);
      }
      return bytes.array();
    }
  }
}
