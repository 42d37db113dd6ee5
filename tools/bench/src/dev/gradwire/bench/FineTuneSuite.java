package dev.gradwire.bench;

import dev.gradwire.examples.FineTune;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;

/** The errors of the fine-tuning example, beside its recipe in PyTorch and its 8-bit moments. */
final class FineTuneSuite {
  private static final String MODEL = "sentence-transformers/all-MiniLM-L6-v2";
  private static final Pattern ACCURACY = Pattern.compile("averaged weights: ([\\d.]+)%");
  private static final int SEEDS = 3;

  private FineTuneSuite() {}

  static List<Comparison> compare() throws IOException, InterruptedException {
    Comparison torch = new Comparison("torch", "%").within("errors");
    Comparison small = new Comparison("8-bit", "%").within("errors");
    try (Scratch scratch = new Scratch()) {
      Path folder = scratch.path;
      for (int seed = 1; seed <= SEEDS; seed++) {
        small.theirs.add(errorsOf(folder, seed, 8));
        double own = errorsOf(folder, seed, 32);
        small.ours.add(own);
        torch.ours.add(own);
        torch.theirs.add(errorsOfTorch(folder, seed, own));
      }
    }
    return List.of(torch, small);
  }

  private static double errorsOf(Path folder, int seed, int bits)
      throws IOException, InterruptedException {
    List<String> command =
        Machine.java(
            FineTune.class,
            List.of(),
            "--model=" + MODEL,
            "--folder=" + folder,
            "--seed=" + seed,
            "--moment-bits=" + bits);
    Process example =
        new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    String output = new String(example.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    if (example.waitFor() != 0) {
      throw new IOException("the example has failed");
    }
    double errors =
        100
            - ACCURACY
                .matcher(output)
                .results()
                .mapToDouble(each -> Double.parseDouble(each.group(1)))
                .max()
                .orElseThrow();
    System.err.printf("seed %d, %d bits: %.2f%% wrong%n", seed, bits, errors);
    return errors;
  }

  /**
   * It also checks that Hugging Face reads the last export as the model with {@code own} errors.
   */
  private static double errorsOfTorch(Path folder, int seed, double own) throws IOException {
    String prepared = folder.resolve(MODEL.replace('/', '_')).toString();
    try (Ranks peer =
        Ranks.alone(Machine.torch("training/finetune_worker.py", MODEL, prepared, "" + seed))) {
      double[] answer = peer.read();
      System.err.printf(
          "seed %d, torch: %.2f%% wrong; the export: %.2f%%%n", seed, answer[0], answer[1]);
      Agreement.check(own, answer[1]);
      return answer[0];
    }
  }
}
