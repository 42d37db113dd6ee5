package dev.gradwire.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

/** Runs benchmarks, and prints how Gradwire compares with each peer. */
@Command(
    name = "bench",
    subcommands = RaceSearch.class,
    description =
        "Measures Gradwire and its peers in turns, and checks that they compute the same thing.",
    footer = "%nExample:%n  tools/bazel run //tools/bench -- step/adam --json")
public final class Bench implements Callable<Integer> {
  private final Map<String, List<Case>> suites =
      new TreeMap<>(
          Map.of(
              "step",
              StepSuite.cases(),
              "batch",
              BatchSuite.cases(),
              "epoch",
              EpochSuite.cases(),
              "table",
              TableSuite.cases(),
              "wire",
              WireSuite.cases(),
              "codec",
              CodecSuite.cases(),
              "cluster",
              ClusterSuite.cases(),
              "failover",
              FailoverSuite.cases(),
              "scale",
              ScaleSuite.cases(),
              "federated",
              FederatedSuite.cases()));

  @Parameters(
      paramLabel = "NAME",
      description = "A suite, or the start of a case's name. Default: everything.")
  private List<String> names = new ArrayList<>();

  @Option(names = "--json", description = "Prints a line of JSON for each comparison.")
  private boolean json;

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Shows this help.")
  private boolean help;

  @Spec private CommandSpec spec;

  private Bench() {}

  public static void main(String[] args) {
    System.exit(new CommandLine(new Bench()).execute(args));
  }

  @Override
  public Integer call() throws Exception {
    List<Case> chosen = new ArrayList<>();
    for (String name : names.isEmpty() ? suites.keySet() : names) {
      chosen.addAll(select(name));
    }
    Machine.flushDenormals();
    if (!json) {
      printHeading();
    }
    for (Case each : chosen) {
      for (Comparison comparison : each.run.call()) {
        System.out.println(json ? comparison.toJson(each.name) : comparison.toRow(each.name));
      }
    }
    return 0;
  }

  private List<Case> select(String name) {
    if (suites.containsKey(name)) {
      return suites.get(name);
    }
    List<Case> cases = new ArrayList<>();
    suites.values().forEach(cases::addAll);
    cases.removeIf(each -> !(each.name + "/").startsWith(name + "/"));
    if (cases.isEmpty()) {
      throw new ParameterException(
          spec.commandLine(),
          "No benchmark is named " + name + ". The suites are " + suites.keySet() + ".");
    }
    return cases;
  }

  private static void printHeading() throws IOException {
    System.out.println(Machine.describe());
    System.out.printf("Medians, with the first and third quartiles.%n%n");
    System.out.println(Comparison.heading());
  }
}
