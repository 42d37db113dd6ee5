package dev.gradwire.examples;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.ArrayDataset;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/** A pretrained model and its data, which pretrained/prepare.py writes once. */
final class PreparedTask {
  private static final String ROOT = System.getProperty("gradwire.runfiles");

  final Path folder;

  /** Downloads and traces the model, unless {@code folder} has it. Workers take turns at that. */
  PreparedTask(String model, Path folder) throws IOException, InterruptedException {
    this.folder = Files.createDirectories(folder);
    try (FileChannel lock =
        FileChannel.open(
            folder.resolve("lock"), StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
      lock.lock();
      if (!Files.exists(folder.resolve("words.npz"))) {
        System.out.println("Preparing " + model + ". The first time, this installs PyTorch.");
        String python = run(ROOT + "/tools/deps/ensure", "torch") + "/bin/python";
        run(python, ROOT + "/java/examples/pretrained/prepare.py", model, folder.toString());
      }
    }
  }

  /** {@code part} is "train" or "test". */
  ArrayDataset dataset(NDManager manager, String part, int batch) throws IOException {
    NDList arrays = NDList.decode(manager, Files.readAllBytes(folder.resolve("words.npz")));
    return new ArrayDataset.Builder()
        .setData(arrays.get(part + "_tokens"), arrays.get(part + "_mask"))
        .optLabels(arrays.get(part + "_labels"))
        .setSampling(batch, part.equals("train"))
        .build();
  }

  private static String run(String... command) throws IOException, InterruptedException {
    ProcessBuilder builder =
        new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT);
    builder.environment().put("HF_HUB_DISABLE_TELEMETRY", "1");
    Process process = builder.start();
    String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    if (process.waitFor() != 0) {
      throw new IOException("the model could not be prepared; see above");
    }
    return output.trim();
  }
}
