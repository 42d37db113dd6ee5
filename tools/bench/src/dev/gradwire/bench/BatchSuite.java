package dev.gradwire.bench;

import ai.djl.ndarray.NDList;
import dev.gradwire.bench.TrainingWorker.Side;
import dev.gradwire.bench.TrainingWorker.Timed;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** The forward pass, the backward pass and the step, beside stock DJL and PyTorch. */
final class BatchSuite {
  private static final String SCRIPT = "training/batch_worker.py";

  private BatchSuite() {}

  static List<Case> cases() {
    List<Case> cases = new ArrayList<>();
    for (Workload each :
        List.of(
            Workload.WIDE,
            Workload.WIDE_32,
            Workload.RESNET50,
            Workload.TRANSFORMER,
            Workload.MINILM)) {
      cases.add(new Case("batch/adam/" + each.label(), () -> compare(each, each)));
    }
    cases.add(
        new Case(
            "batch/adam/transformer-fused",
            () -> compare(Workload.TRANSFORMER_FUSED, Workload.TRANSFORMER)));
    return cases;
  }

  /** Gradwire trains {@code own}, and the peers {@code workload}. */
  private static List<Comparison> compare(Workload own, Workload workload) throws IOException {
    Path module = Files.createTempFile("gradwire-bench", ".pt");
    Path arrays = Files.createTempFile("gradwire-bench", ".npz");
    try {
      if (workload.isModule()) {
        try (Ranks tracer = Ranks.alone(Machine.torch("training/minilm.py", module.toString()))) {
          tracer.read();
        }
        System.setProperty(Workload.MODULE, module.toString());
      }
      save(workload, arrays);
      return race(own, workload, arrays);
    } finally {
      Files.delete(module);
      Files.delete(arrays);
    }
  }

  private static void save(Workload workload, Path file) throws IOException {
    try (Training start = new Training(workload, StepSuite.adam(), false);
        OutputStream out = Files.newOutputStream(file)) {
      NDList all =
          new NDList(
              TorchPeer.named("inputs", start.images), TorchPeer.named("labels", start.labels));
      if (!workload.isModule()) {
        start
            .weights()
            .forEach(each -> all.add(TorchPeer.named("weight" + (all.size() - 2), each)));
      }
      all.encode(out, NDList.Encoding.NPZ);
    }
  }

  private static List<Comparison> race(Workload own, Workload workload, Path arrays)
      throws IOException {
    String size = Long.toString(workload.batch.get(0));
    // A traced module cannot turn its dropout off.
    double tolerance = workload.isModule() ? 0.05 : Agreement.ROUNDING;
    try (Race race =
        new Race(TrainingWorker.command(own, Side.FAST, Timed.BATCH, false), tolerance)) {
      race.add("djl", TrainingWorker.command(workload, Side.STOCK, Timed.BATCH, false));
      race.add("djl-huge", TrainingWorker.command(workload, Side.STOCK, Timed.BATCH, true));
      race.add("listener", TrainingWorker.command(workload, Side.LISTENER, Timed.BATCH, false));
      race.add("mixed", TrainingWorker.command(own, Side.MIXED, Timed.BATCH, false), 0.05);
      String[] args = {"batch", workload.label(), arrays.toString(), size};
      race.add("torch", Machine.torch(SCRIPT, args));
      race.add("torch", Machine.withJemalloc(Machine.torch(SCRIPT, args)));
      args[0] = "products";
      race.add("products", Machine.withJemalloc(Machine.torch(SCRIPT, args)));
      List<Comparison> rows = race.run();
      rows.add(race.memory());
      return rows;
    }
  }
}
