package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.gradwire.testing.Child;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** DJL programs in several JVMs. */
class ClusterTest {
  private static String unbrokenHash;

  private final Processes job = new Processes();

  @TempDir Path folder;

  @AfterEach
  void killAll() {
    job.close();
  }

  @Test
  void twoAndFourWorkersEqualOneOnTheWholeBatchAndRepeatTheirBits() throws Exception {
    String alone = Child.run(worker("whole"));
    String last = "";
    for (int workers : new int[] {4, 2}) {
      last = Child.run(Processes.launch(worker("whole"), "-n", workers));
      assertEquals("20", agreed(last, "steps", workers));
      assertEquals(agreed(alone, "accuracy", 1), agreed(last, "accuracy", workers));
      assertClose(
          weights(agreed(alone, "weights", 1)), weights(agreed(last, "weights", workers)), 1e-5);
    }

    job.serve(0);
    List<Child> again = List.of(job.work(0, 2, worker("whole")), job.work(1, 2, worker("whole")));
    assertEquals(
        agreed(last, "weights", 2),
        agreed(again.get(0).finish() + again.get(1).finish(), "weights", 2));
  }

  @Test
  void aJavaWorkerAndACppWorkerTrainTogether() throws Exception {
    Child java = job.work(1, 2, worker("oracle", "steps=4"));
    Child cpp =
        job.work(0, 2, Processes.command("tests/oracle_worker", "--steps=4", "--timeout=60s"));
    assertContains(java.finish(), "means [-10.0, -10.0, 0.0, 0.0]");
    assertContains(cpp.finish(), "sums 10 10 0 0.");
  }

  @Test
  void aWorkerThatRunsOutWaitsAndEndsWithTheSameWeights() throws Exception {
    String output = Child.run(Processes.launch(worker("loop", "compression=topk:0.1"), "-n", 2));
    assertContains(output, "worker 1 of 2. It has finished at step 6, and is waiting");
    assertContains(
        output, "INFO dev.gradwire.native - This is worker 0 of 2. It has finished at step 9");
    agreed(output, "hash", 2);
  }

  @ParameterizedTest
  @CsvSource({"throw=within,own=data", "throw=between,shard=data"})
  void aWorkerThatThrowsFailsTheJob(String fault, String data) throws Exception {
    Child first = job.work(0, 2, worker("loop", fault, data));
    Child second = job.work(1, 2, worker("loop", fault, data));
    assertContains(second.fail(), "Exception in thread \"main\" java.lang.ArithmeticException");
    assertFalse(second.output().contains("is waiting for the others."), second.output());
    assertContains(first.fail(), "step 3: worker 1 failed: it closed in the middle");
  }

  @Test
  void workersShareValuesAndStopTogether() throws Exception {
    List<Child> workers =
        List.of(job.work(0, 2, worker("together")), job.work(1, 2, worker("together")));
    String output = workers.get(1).finish() + workers.get(0).fail();
    assertEquals("[2.0, 1.0]", agreed(output, "sums", 2));
    assertEquals("[7]", agreed(output, "told", 4));
    assertEquals("2", agreed(output, "trainer \\d stopped at", 4));
    assertContains(output, "its thread was interrupted");
  }

  @Test
  void djlsUsualListenersAndDataSetsWorkAndARerunStopsAtOnce() throws Exception {
    Object[] habits = {"habits", "checkpoint=" + folder.resolve("run"), "every=0"};
    String output = Child.run(Processes.launch(worker(habits), "-n", 2));
    assertEquals("4", agreed(output, "stopped at", 2));
    String results = agreed(output, "results", 2);
    assertContains(results, "validate_Accuracy=0.");
    assertFalse(results.contains("NaN"), results);

    assertEquals(
        "4", agreed(Child.run(Processes.launch(worker(habits), "-n", 2)), "stopped at", 2));
  }

  @Test
  void aLauncherRestartsAKilledJobToTheSameBits() throws Exception {
    String output =
        Child.run(Processes.launch(fit("every=4", "haltAt=13"), "-n", 2, "--restarts", 1));
    assertContains(output, "worker 1 exited with status 9");
    assertTrue(Pattern.compile("began at (8|12)\n").matcher(output).find(), output);
    assertEquals(unbrokenHash(), agreed(output, "hash", 2));
  }

  @Test
  void sigtermSavesTheStepThatTheJobWasAt() throws Exception {
    Child launcher = job.start(Processes.launch(fit("every=0", "pause=300"), "-n", 2));
    launcher.await("batch after step 6.");
    launcher.signal("TERM");
    assertEquals(143, launcher.status());
    String output = Child.run(Processes.launch(fit("every=0"), "-n", 2));
    int began = Integer.parseInt(agreed(output, "began at", 2));
    assertTrue(began >= 6 && began < 30, output);
    assertEquals(unbrokenHash(), agreed(output, "hash", 2));
  }

  @Test
  void sigtermEndsAWorkerThatIsStillJoining() throws Exception {
    Child lonely = job.work(1, 2, fit("every=0", "timeout=600"));
    lonely.await("waiting for the others to join");
    lonely.signal("TERM");
    assertEquals(143, lonely.status());
  }

  @Test
  void aResumedFitGoesBackWithARestartedServerAndEndsWithTheSameBits() throws Exception {
    job.start(Processes.launch(fit("every=4", "haltAt=7", "pause=100"), "-n", 2)).fail();
    Child server = job.serve(0);
    List<Child> workers =
        List.of(
            job.work(0, 2, fit("every=4", "pause=100", "restAt=25")),
            job.work(1, 2, fit("every=4")));
    for (String moment : List.of("batch after step 13.", "validating after step 25.")) {
      workers.get(0).await(moment);
      server.close();
      server = job.serve(0);
    }
    String output = workers.get(0).finish() + workers.get(1).finish();
    assertEquals("4", agreed(output, "began at", 2));
    assertEquals(3, workers.get(0).output().split("Training goes on from step").length, output);
    assertEquals(unbrokenHash(), agreed(output, "hash", 2));
  }

  @Test
  void restartedAndThawedWorkersRejoinAFitThatResumedWithOtherWorkers() throws Exception {
    // One worker makes 9 steps in an epoch, and two make 5.
    job.start(fit("every=0", "throwAt=9")).fail();
    job.serve(0);
    ProcessBuilder usual = fit("every=0", "barrier=1", "timeout=12");
    Child steady = job.work(0, 2, fit("every=0", "barrier=1", "timeout=12", "pause=1200"));
    Child first = job.work(1, 2, usual);
    first.await("batch after step 10.");
    first.signal("TERM");
    first.status();
    assertContains(
        job.work(1, 2, fit("every=0", "barrier=2", "timeout=12")).fail(),
        "joined late and did not begin with a step");

    Child second = job.work(1, 2, usual);
    second.await("batch after step");
    second.signal("STOP");
    steady.await("Worker 1 sent nothing");
    second.signal("CONT");
    assertContains(second.finish(), "joins its job again");
    String output = steady.finish() + second.output();
    // How many steps worker 0 made alone depends on the timing. DealingTest counts the rows.
    int steps = Integer.parseInt(agreed(output, "steps", 2));
    assertTrue(steps > 9 + 5 * 5 && steps < 6 * 9, output);
    assertEquals(steps - 9, steady.output().split("batch after step").length - 1, output);
    agreed(output, "hash", 2);
  }

  @Test
  void anExceptionInValidationFailsTheJob() throws Exception {
    Child first = job.work(0, 2, worker("fit"));
    assertContains(job.work(1, 2, worker("fit", "throwAt=5")).fail(), "ArithmeticException");
    assertContains(first.fail(), "worker 1 failed");
  }

  @ParameterizedTest
  @CsvSource({
    "staleness=2,compression=up=topk:0.1",
    "localSteps=4,tls=cc/testing",
    "localSteps=4,compression=lowrank:2;fragments=2;delay=2;last=int8"
  })
  void otherConsistenciesEndWithOneModel(String setting, String other) throws Exception {
    String output = Child.run(Processes.launch(worker("fit", setting, other), "-n", 2));
    assertEquals("30", agreed(output, "steps", 2));
    assertNotEquals(unbrokenHash(), agreed(output, "hash", 2));
  }

  @Test
  void pushesDuringTheBackwardPassChangeNoBit() throws Exception {
    List<String> hashes = new ArrayList<>();
    for (String overlap : List.of("off", "on")) {
      ProcessBuilder program =
          worker("fit", "compression=lowrank:2;send=gradient;overlap=" + overlap);
      hashes.add(agreed(Child.run(Processes.launch(program, "-n", 2)), "hash", 2));
    }
    assertEquals(hashes.get(0), hashes.get(1));
  }

  @Test
  void autoLogsASpecThatRepeatsItsRun() throws Exception {
    String output = Child.run(Processes.launch(worker("fit", "compression=auto"), "-n", 2));
    Matcher logged = Pattern.compile("auto stands for \"(.*)\"").matcher(output);
    assertTrue(logged.find(), output);
    ProcessBuilder again = worker("fit", "compression=" + logged.group(1));
    assertEquals(
        agreed(output, "hash", 2), agreed(Child.run(Processes.launch(again, "-n", 2)), "hash", 2));
  }

  @Test
  void theExampleLaunchesItselfAndLearns() throws Exception {
    String output = Child.run(new ProcessBuilder("java/examples/cluster", "--epochs", "3"));
    assertTrue(Pattern.compile("\\[0] step +135: test accuracy 9").matcher(output).find(), output);
    assertContains(output, "[1] Done, with ");
  }

  private static ProcessBuilder worker(Object... args) {
    return Child.java(ClusterWorker.class, args);
  }

  private ProcessBuilder fit(String... settings) {
    return worker(
        Stream.concat(
                Stream.of("fit", "compression=topk:0.1", "checkpoint=" + folder.resolve("run")),
                Stream.of(settings))
            .toArray());
  }

  private static String unbrokenHash() throws Exception {
    if (unbrokenHash == null) {
      String output = Child.run(Processes.launch(worker("fit", "compression=topk:0.1"), "-n", 2));
      assertEquals("30", agreed(output, "steps", 2));
      unbrokenHash = agreed(output, "hash", 2);
    }
    return unbrokenHash;
  }

  /** Returns what follows {@code label} at the start of so many lines, which must all agree. */
  private static String agreed(String output, String label, int lines) {
    List<String> values =
        Pattern.compile("(?m)^(?:\\[\\d] )?" + label + " (.*)$")
            .matcher(output)
            .results()
            .map(each -> each.group(1))
            .collect(Collectors.toList());
    assertEquals(lines, values.size(), output);
    assertEquals(1, values.stream().distinct().count(), output);
    return values.get(0);
  }

  private static float[] weights(String text) {
    String[] words = text.substring(1, text.length() - 1).split(", ");
    float[] values = new float[words.length];
    for (int i = 0; i < words.length; i++) {
      values[i] = Float.parseFloat(words[i]);
    }
    return values;
  }
}
