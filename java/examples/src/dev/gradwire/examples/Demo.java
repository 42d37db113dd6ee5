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
        "Trains one network twice from the same weights, with stock DJL and with Gradwire, and"
            + " times an epoch of each.",
    footer = "%nExample:%n  tools/bazel run //:demo -- --data ~/fashion-mnist")
public final class Demo implements Callable<Integer> {
  private static final int BATCH = 32;

  @Option(names = "--model", paramLabel = "NAME", description = "resnet50, the default, or mlp.")
  private DemoModel network = DemoModel.RESNET50;

  @Option(
      names = "--data",
      paramLabel = "DIR",
      description = "A folder of MNIST or Fashion-MNIST IDX files. Default: the UCI digits.")
  private Path data;

  @Option(names = "--epochs", paramLabel = "N", description = "Default: 2.")
  private int epochs = 2;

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
    return new CommandLine(new Demo()).setCaseInsensitiveEnumValuesAllowed(true);
  }

  @Override
  public Integer call() throws TranslateException {
    if (epochs < 1) {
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
    out.printf(
        "Training %s with Adam on %s: %,d images in batches of %d, and %,d to test.%n%n",
        network.description,
        data == null ? "the UCI digits" : data,
        train.count(),
        BATCH,
        test.count());
    DemoRun stock = train(false, train, test, out);
    DemoRun ours = train(true, train, test, out);

    // The first epoch of all also warms the JVM up.
    out.printf("%n%-10s %15s %15s %13s%n", "", "test accuracy", "fastest epoch", "time a step");
    for (DemoRun run : List.of(stock, ours)) {
      out.printf(
          "%-10s %14.1f%% %13.2f s %10.2f ms%n",
          run.name, run.testPercent, run.epochSeconds.quantile(0), run.stepMillis.median());
    }
    out.printf(
        "%-10s %15s %14.1fx %12.1fx%n",
        "speed-up",
        "",
        stock.epochSeconds.quantile(0) / ours.epochSeconds.quantile(0),
        stock.stepMillis.median() / ours.stepMillis.median());
  }

  /** One run at a time, since an open trainer of Gradwire's would speed up the other too. */
  private DemoRun train(boolean useGradwire, Images train, Images test, PrintWriter out)
      throws IOException, TranslateException {
    try (DemoRun run = new DemoRun(useGradwire, network, train, test, BATCH)) {
      for (int epoch = 1; epoch <= epochs; epoch++) {
        run.epoch();
        out.printf("epoch %d of %d with %s: %.1f%%%n", epoch, epochs, run.name, run.testPercent);
      }
      return run;
    }
  }
}
