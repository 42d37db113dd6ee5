package dev.gradwire.examples;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.ArrayDataset;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/** A pretrained model and its data, which pretrained/prepare.py writes once. */
final class PreparedTask {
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
        String python = Tools.install("torch") + "/bin/python";
        Tools.run(
            python, Tools.ROOT + "/java/examples/pretrained/prepare.py", model, folder.toString());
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
}
