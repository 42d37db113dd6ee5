package dev.gradwire.examples;

import ai.djl.translate.TranslateException;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.Callable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Spec;

/** Trains one network twice, with stock DJL and with Gradwire, and compares the two. */
@Command(
    name = "demo",
    description =
        "Trains one network twice from the same weights, with stock DJL and with Gradwire, an epoch"
            + " of each in turn.",
    footer = "%nExample:%n  tools/bazel run //:demo -- --data ~/fashion-mnist")
public final class Demo implements Callable<Integer> {
  /** By default there are enough epochs for about this many steps. */
  private static final int DEFAULT_STEPS = 900;

  private static final int LARGE_DATA_SET = 10_000;

  @Option(
      names = "--data",
      paramLabel = "DIR",
      description = "A folder of MNIST or Fashion-MNIST IDX files. Default: the UCI digits.")
  private Path data;

  @Option(names = "--epochs", paramLabel = "N", description = "Default: about 900 steps' worth.")
  private Integer epochs;

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Shows this help.")
  private boolean help;

  @Spec private CommandSpec spec;

  private Demo() {}

  public static void main(String[] args) {
    System.exit(commandLine().execute(args));
  }

  static CommandLine commandLine() {
    return new CommandLine(new Demo());
  }

  @Override
  public Integer call() throws TranslateException {
    if (epochs != null && epochs < 1) {
      throw new ParameterException(spec.commandLine(), "--epochs must be at least 1");
    }
    try {
      Images train = load(Images.Part.TRAIN);
      Images test = load(Images.Part.TEST);
      if (!train.imageShape().equals(test.imageShape())) {
        throw new IOException(
            "the training images are "
                + train.imageShape()
                + " but the test images are "
                + test.imageShape());
      }
      compare(train, test, spec.commandLine().getOut());
      return 0;
    } catch (IOException e) {
      spec.commandLine().getErr().println("demo: " + e.getMessage());
      return 1;
    }
  }

  private Images load(Images.Part part) throws IOException {
    return data == null ? Images.digits(part) : Images.read(data, part);
  }

  private void compare(Images train, Images test, PrintWriter out)
      throws IOException, TranslateException {
    int batchSize = train.count() < LARGE_DATA_SET ? 32 : 128;
    int rounds =
        epochs != null ? epochs : (int) Math.ceil(1.0 * DEFAULT_STEPS * batchSize / train.count());
    out.printf(
        "Training an MLP %d-1024-512-%d with Adam on %s: %,d images in batches of %d, and %,d to"
            + " test.%n%n",
        train.imageShape().size(),
        train.classes(),
        data == null ? "the UCI digits" : data,
        train.count(),
        batchSize,
        test.count());

    try (DemoRun stock = new DemoRun(false, train, test, batchSize);
        DemoRun ours = new DemoRun(true, train, test, batchSize)) {
      for (int epoch = 1; epoch <= rounds; epoch++) {
        out.printf("epoch %2d of %d", epoch, rounds);
        for (DemoRun run : List.of(stock, ours)) {
          run.epoch();
          out.printf("   %s %5.1f%%", run.name, run.testPercent());
        }
        out.println();
      }

      out.printf("%n%-10s %15s %13s %15s%n", "", "test accuracy", "time a step", "time an epoch");
      for (DemoRun run : List.of(stock, ours)) {
        out.printf(
            "%-10s %14.1f%% %10.2f ms %13.2f s%n",
            run.name, run.testPercent(), run.stepMillis.median(), run.epochSeconds.median());
      }
      out.printf(
          "%-10s %15s %12.1fx %14.1fx%n",
          "speed-up",
          "",
          stock.stepMillis.median() / ours.stepMillis.median(),
          stock.epochSeconds.median() / ours.epochSeconds.median());
    }
  }
}
