package dev.gradwire.bench;

import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.DataType;
import ai.djl.nn.Block;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.Cluster;
import dev.gradwire.examples.Images;
import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/**
 * Gradwire's side of a race on Fashion-MNIST, whose peer is ddp_worker.py. For each line "SPEC RATE
 * SEED STEPS" it takes so many steps and finishes. With 0 steps, it stops as soon as it would end
 * at the target. It answers with the seconds, the accuracy and the steps.
 */
final class RaceWorker {
  static final int[] WIDTHS = {784, 1024, 512, 10};
  static final int BATCH = 256;
  private static final int EPOCHS = 4;

  private final NDManager manager = NDManager.newBaseManager();
  private final NDList train = read(manager, Images.Part.TRAIN);
  private final NDList test = read(manager, Images.Part.TEST);
  private final int inEpoch = (int) train.get(1).size() / BATCH;

  private RaceWorker() throws IOException {}

  static List<String> command() {
    return Machine.java(RaceWorker.class, List.of("GRADWIRE_INSECURE=true"));
  }

  public static void main(String[] args) throws IOException, MalformedModelException {
    Machine.flushDenormals();
    RaceWorker worker = new RaceWorker();
    BufferedReader input = Machine.input();
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] words = line.split(" ");
      System.out.println(
          worker.run(
              words[0],
              Float.parseFloat(words[1]),
              Integer.parseInt(words[2]),
              Integer.parseInt(words[3])));
    }
  }

  static NDList read(NDManager manager, Images.Part part) throws IOException {
    Images images = Images.read(Path.of(ClusterSuite.FASHION), part);
    return new NDList(images.pixels(manager, 255).reshape(-1, WIDTHS[0]), images.labels(manager));
  }

  private String run(String spec, float rate, int seed, int steps)
      throws IOException, MalformedModelException {
    int most = EPOCHS * inEpoch;
    Tracker rates = count -> (float) (rate * (1 + Math.cos(Math.PI * (count - 1) / most)) / 2);
    List<Long> order =
        LongStream.range(0, train.get(1).size()).boxed().collect(Collectors.toList());
    Random random = new Random(seed);
    try (Perceptron worker = new Perceptron(spec, rates, seed, WIDTHS)) {
      Cluster cluster = worker.gradwire.getCluster();
      int share = BATCH / cluster.getWorldSize();
      worker.gradwire.barrier();
      long start = System.nanoTime();
      int step = 0;
      while (step < (steps > 0 ? steps : most)) {
        if (step % inEpoch == 0) {
          Collections.shuffle(order, random);
        }
        int first = step++ % inEpoch * BATCH + cluster.getRank() * share;
        step(worker, order.subList(first, first + share));
        if (steps == 0
            && step >= RaceSettings.FIRST_TEST
            && step % RaceSettings.TEST_EVERY == 0
            && hasReached(worker)) {
          break;
        }
      }
      worker.gradwire.finish();
      worker.gradwire.getChosenCompression().ifPresent(System.err::println);
      return (System.nanoTime() - start) / 1e9
          + " "
          + accuracy(worker.model.getBlock())
          + " "
          + step;
    }
  }

  private void step(Perceptron worker, List<Long> rows) {
    try (NDScope scope = new NDScope();
        GradientCollector collector = worker.trainer.newGradientCollector()) {
      scope.suppressNotUsedWarning();
      NDIndex index =
          new NDIndex("{}", manager.create(rows.stream().mapToLong(row -> row).toArray()));
      collector.backward(worker.loss(train.get(0).get(index), train.get(1).get(index)));
    }
    worker.trainer.step();
  }

  /** A model that is saved has the weights that training would end with. */
  private boolean hasReached(Perceptron worker) throws IOException, MalformedModelException {
    try (Scratch folder = new Scratch();
        Model saved = Model.newInstance("saved")) {
      worker.model.save(folder.path, "saved");
      saved.setBlock(Perceptron.block(WIDTHS));
      saved.load(folder.path);
      return accuracy(saved.getBlock()) >= RaceSettings.TARGET;
    }
  }

  private double accuracy(Block block) {
    try (NDScope scope = new NDScope()) {
      scope.suppressNotUsedWarning();
      NDArray output =
          block.forward(new ParameterStore(manager, false), new NDList(test.get(0)), false).head();
      return output.argMax(1).toType(DataType.FLOAT32, false).eq(test.get(1)).sum().getLong()
          / (double) test.get(1).size();
    }
  }
}
