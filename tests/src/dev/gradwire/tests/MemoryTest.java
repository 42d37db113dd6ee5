package dev.gradwire.tests;

import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterServer;
import ai.djl.training.Trainer;
import ai.djl.training.initializer.Initializer;
import dev.gradwire.NativeParameterServer;
import dev.gradwire.testing.Child;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Resident memory over long runs, each in a JVM whose Java heap is fixed and already touched. */
class MemoryTest {
  @Test
  void staysFlatOver20000Steps() throws Exception {
    // A leak of 400 bytes a step would be more than this.
    assertFlat("steps", 8);
  }

  @ParameterizedTest
  @ValueSource(strings = {"newModels", "onlyModelsClosed", "newOptimizers", "servers"})
  void staysFlatOver1000Trainers(String program) throws Exception {
    // Each has 2.4 MB of optimizer state, so a leak would be 2,400 MB.
    assertFlat(program, 60);
  }

  private static void assertFlat(String program, int megabytes) throws Exception {
    ProcessBuilder command = Child.java(Program.class, program);
    command
        .command()
        .addAll(1, List.of("-Xms96m", "-Xmx96m", "-XX:+AlwaysPreTouch", "-XX:+UseSerialGC"));
    command.environment().put("OMP_NUM_THREADS", "1");
    String output = Child.run(command);
    Matcher growth = Pattern.compile("grew by (-?\\d+) KiB").matcher(output);
    assertTrue(growth.find(), output);
    assertTrue(Long.parseLong(growth.group(1)) < megabytes * 1024L, growth.group());
  }

  static final class Program {
    private Program() {}

    public static void main(String[] args) throws IOException {
      if (args[0].equals("steps")) {
        Digits digits = Digits.mlp();
        Trainer trainer = digits.trainer(Side.GRADWIRE.config(Optimizers.adam()));
        repeat(20_000, () -> digits.train(trainer, 1));
        return;
      }
      DefaultTrainingConfig config = Side.GRADWIRE.config(Optimizers.adam());
      Model lasting = newModel();
      // These are kept, so that no finalizer or cleaner can do the freeing.
      List<Object> kept = new ArrayList<>();
      Map<String, Runnable> programs =
          Map.of(
              "newModels",
              () -> {
                try (Model model = newModel();
                    Trainer trainer = model.newTrainer(config)) {
                  kept.add(step(trainer));
                }
              },
              "onlyModelsClosed",
              () -> {
                try (Model model = newModel()) {
                  kept.add(step(model.newTrainer(config)));
                }
              },
              "newOptimizers",
              () -> {
                try (Trainer trainer = lasting.newTrainer(config.optOptimizer(Optimizers.adam()))) {
                  kept.add(step(trainer));
                }
              },
              "servers",
              () -> {
                try (NDManager manager = NDManager.newBaseManager();
                    ParameterServer server = new NativeParameterServer(Optimizers.adam())) {
                  NDArray[] ones = {manager.ones(new Shape(300, 1000))};
                  server.update("w", ones, ones);
                  kept.add(server);
                }
              });
      repeat(1000, programs.get(args[0]));
    }

    private static Model newModel() {
      Model model = Model.newInstance("memory");
      model.setBlock(Linear.builder().setUnits(300).build());
      model.getBlock().setInitializer(Initializer.ONES, Parameter.Type.WEIGHT);
      return model;
    }

    private static Trainer step(Trainer trainer) {
      Shape input = new Shape(1, 1000);
      trainer.initialize(input);
      try (GradientCollector collector = trainer.newGradientCollector()) {
        collector.backward(trainer.forward(new NDList(trainer.getManager().ones(input))).head());
      }
      trainer.step();
      return trainer;
    }

    /** Warms up, and then prints how much memory grows over the repeats. */
    private static void repeat(int times, Runnable action) throws IOException {
      IntStream.range(0, times / 10).forEach(i -> action.run());
      long before = residentKib();
      IntStream.range(0, times).forEach(i -> action.run());
      System.out.println("grew by " + (residentKib() - before) + " KiB");
    }

    private static long residentKib() throws IOException {
      return 4 * Long.parseLong(Files.readString(Path.of("/proc/self/statm")).split(" ")[1]);
    }
  }
}
