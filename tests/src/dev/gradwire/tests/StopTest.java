package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.training.Trainer;
import dev.gradwire.Cluster;
import dev.gradwire.Gradwire;
import dev.gradwire.testing.Child;
import dev.gradwire.testing.Digits;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * Two workers take seven steps, and then end with no further one. Their checkpoint has the last.
 */
class StopTest {
  private final Processes job = new Processes();

  @TempDir Path folder;

  @AfterEach
  void killAll() {
    job.close();
  }

  @ParameterizedTest
  @CsvSource({
    "validate, validate, TERM, 0 1, 7",
    "idle, idle, INT, 0 1, 7",
    "train, backward, TERM, 1, 7",
    "close, more, TERM, 0, 30",
    "return, more, TERM, 0, 30"
  })
  void signalSaves(String first, String second, String signal, String ranks, int step)
      throws Exception {
    List<Child> workers = start(first, second);
    if (first.equals("return")) {
      workers.get(0).await("is waiting for the others");
    }
    for (String rank : ranks.split(" ")) {
      workers.get(Integer.parseInt(rank)).signal(signal);
    }
    Child told = workers.get(ranks.charAt(0) - '0');
    if (first.equals("return")) {
      told.status(); // Its JVM was exiting normally already.
    } else {
      told.fail();
    }
    assertSaved(step, workers.get(1));
  }

  @ParameterizedTest
  @CsvSource({"train, throw", "exitInBatch, train", "validate, throw", "train, throwInTry"})
  void workerThatEndsByItselfSaves(String first, String second) throws Exception {
    List<Child> workers = start(first, second);
    workers.get(first.equals("exitInBatch") ? 0 : 1).fail();
    assertSaved(7, workers.get(1));
  }

  @Test
  void signalToLaunchSaves() throws Exception {
    Child launch = job.start(Processes.launch(worker("idle"), "-n", 2));
    launch.await("ready 0");
    launch.await("ready 1");
    launch.terminate();
    assertSaved(7, launch);
  }

  @Test
  void signalToAnyServerSaves() throws Exception {
    job.serve(0);
    Child server = job.serve(1);
    List<Child> workers = start("idle", "validate");
    server.terminate();
    assertSaved(7, workers.get(0));
  }

  private List<Child> start(String first, String second) throws Exception {
    List<Child> workers = List.of(job.work(0, 2, worker(first)), job.work(1, 2, worker(second)));
    for (Child each : workers) {
      each.await("ready");
    }
    return workers;
  }

  /** A test's runner may have had Ctrl-C ignored. */
  private ProcessBuilder worker(String doing) {
    ProcessBuilder command = Child.java(Program.class, folder, doing);
    command.command().addAll(0, List.of("env", "--default-signal=INT"));
    return command;
  }

  private void assertSaved(int step, Child witness) throws Exception {
    job.close();
    Gradwire gradwire = Gradwire.builder().optCheckpoint(folder, 0).build();
    try (Digits digits = Digits.normalized()) {
      digits.trainer(Digits.config(gradwire));
      assertEquals(step, gradwire.getStep(), witness.output());
      assertContains(witness.output(), "hash " + Arrays.hashCode(digits.weights()));
    }
  }

  /** The arguments are a folder, and what to do after the steps. */
  static final class Program {
    public static void main(String[] args) throws InterruptedException {
      Gradwire gradwire =
          Gradwire.builder()
              .optCluster(Cluster.fromEnvironment())
              .optCheckpoint(Path.of(args[0]), 500)
              .build();
      Digits digits = Digits.normalized();
      Trainer trainer = digits.trainer(Digits.config(gradwire));
      float[] weights = digits.train(trainer, args[1].equals("more") ? 30 : 7);
      if (args[1].equals("backward")) {
        digits.backward(trainer);
      }
      System.out.println(
          "hash " + Arrays.hashCode(weights) + ", ready " + gradwire.getCluster().getRank());
      switch (args[1]) {
        case "validate":
          validateForEver(trainer);
          break;
        case "train":
          digits.train(trainer, 1);
          break;
        case "close":
          trainer.close();
          break;
        case "return":
          break;
        case "exitInBatch":
          digits.backward(trainer);
          System.exit(3);
          break;
        case "throw":
          throw new ArithmeticException();
        case "throwInTry":
          try (trainer) {
            digits.backward(trainer);
            throw new ArithmeticException();
          }
        default:
          Thread.sleep(Long.MAX_VALUE);
      }
    }

    private static void validateForEver(Trainer trainer) throws InterruptedException {
      while (true) {
        try (NDManager batch = trainer.getManager().newSubManager()) {
          trainer.evaluate(new NDList(batch.ones(Digits.INPUT)));
        }
        Thread.sleep(1);
      }
    }
  }
}
