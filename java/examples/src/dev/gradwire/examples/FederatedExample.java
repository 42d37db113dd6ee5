package dev.gradwire.examples;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import ai.djl.translate.TranslateException;
import dev.gradwire.FederatedOptions;
import dev.gradwire.FederatedOptions.Scheme;
import dev.gradwire.FederatedServer;
import dev.gradwire.RoundResult;
import dev.gradwire.ScalableModel;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Spec;

/** Simulates federated training with sub-models, and compares the ways to cut them. */
@Command(
    name = "federated",
    description =
        "Simulates clients that train slices of one model, at several rates."
            + " By default it trains an MLP on the UCI digits.",
    footer =
        "%nExample:%n  tools/bazel run //java/examples:federated -- --text ~/books --schemes"
            + " rolling")
public final class FederatedExample implements Callable<Integer> {
  private static final int REPORTS = 10;

  @Option(
      names = "--images",
      paramLabel = "DIR",
      description = "Trains a convolutional network on a folder of Fashion-MNIST's IDX files.")
  private Path images;

  @Option(
      names = "--text",
      paramLabel = "DIR",
      description = "Trains a transformer to predict the next word in a folder of UTF-8 files.")
  private Path text;

  @Option(
      names = "--schemes",
      split = ",",
      paramLabel = "NAME",
      description = "Of ${COMPLETION-CANDIDATES}. Default: the first three.")
  private List<Scheme> schemes = List.of(Scheme.ROLLING, Scheme.STATIC, Scheme.RANDOM);

  @Option(
      names = "--masks",
      paramLabel = "KIND",
      description =
          "With images: what a client's loss does about the labels that it lacks. One of"
              + " ${COMPLETION-CANDIDATES}. Default: SOFT, but NONE for the digits.")
  private ImageTask.Masks masks;

  @Option(names = "--rounds", paramLabel = "N", description = "Default: 100.")
  private int rounds = 100;

  @Option(names = "--seed", paramLabel = "N", description = "Default: 1.")
  private long seed = 1;

  @Option(names = "--plot", paramLabel = "FILE", description = "Default: federated.svg.")
  private Path plot = Path.of("federated.svg");

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Shows this help.")
  private boolean help;

  @Spec private CommandSpec spec;

  private FederatedExample() {}

  public static void main(String[] args) {
    System.exit(commandLine().execute(args));
  }

  static CommandLine commandLine() {
    return new CommandLine(new FederatedExample()).setCaseInsensitiveEnumValuesAllowed(true);
  }

  @Override
  public Integer call() throws TranslateException {
    if (rounds < 1 || images != null && text != null) {
      throw new ParameterException(
          spec.commandLine(), "It needs at least 1 round, and at most one of --images and --text.");
    }
    try (NDManager manager = NDManager.newBaseManager()) {
      compare(
          text != null
              ? new TextTask(text)
              : new ImageTask(
                  manager, load(Images.Part.TRAIN), load(Images.Part.TEST), seed, masks),
          spec.commandLine().getOut());
      return 0;
    } catch (IOException e) {
      spec.commandLine().getErr().println("federated: " + e);
      return 1;
    }
  }

  private void compare(FederatedTask task, PrintWriter out) throws IOException, TranslateException {
    out.printf("%s.%n", task.describe());
    ScalableModel model = task.model();
    Map<String, TreeMap<Integer, Double>> curves = new LinkedHashMap<>();
    StringBuilder table =
        new StringBuilder(
            String.format(
                "%n%-10s %20s %10s %10s%n", "scheme", task.measure(), "coverage", "MB moved"));
    for (Scheme scheme : schemes) {
      String name = scheme.name().toLowerCase(Locale.ROOT);
      TreeMap<Integer, Double> curve = curves.computeIfAbsent(name, key -> new TreeMap<>());
      FederatedOptions.Builder options = task.options(rounds).optScheme(scheme).optSeed(seed);
      double coverage = 0;
      long bytes = 0;
      try (FederatedServer server = FederatedServer.builder(model, options.build()).build()) {
        for (int round = 1; round <= rounds; round++) {
          RoundResult result = server.simulateRound(task::train);
          coverage = result.getCoverage();
          bytes += result.getBytesDown() + result.getBytesUp();
          if (round % Math.max(1, rounds / REPORTS) == 0 || round == rounds) {
            try (Model global = server.newModel()) {
              curve.put(round, task.score(global));
            }
            out.printf(
                "%-10s round %4d of %d: %s %.1f%n",
                name, round, rounds, task.measure(), curve.get(round));
          }
        }
      }
      table.append(
          String.format(
              Locale.ROOT,
              "%-10s %20.1f %9.0f%% %10.1f%n",
              name,
              curve.get(rounds),
              100 * coverage,
              bytes / 1e6));
    }
    out.println(table);
    Files.writeString(plot, LinePlot.of("The global model: " + task.measure(), curves));
    out.println("The plot is in " + plot.toAbsolutePath());
  }

  private Images load(Images.Part part) throws IOException {
    return images == null ? Images.digits(part) : Images.read(images, part);
  }
}
