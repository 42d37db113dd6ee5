package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.tests.RowLog.assertValidatesEverything;
import static dev.gradwire.tests.RowLog.await;
import static dev.gradwire.tests.RowLog.ends;
import static dev.gradwire.tests.RowLog.epochs;
import static dev.gradwire.tests.RowLog.everyRow;
import static dev.gradwire.tests.RowLog.range;
import static dev.gradwire.tests.RowLog.rows;
import static dev.gradwire.tests.RowLog.sorted;
import static dev.gradwire.tests.RowWorker.BATCH;
import static dev.gradwire.tests.RowWorker.EPOCHS;
import static dev.gradwire.tests.RowWorker.ROWS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import dev.gradwire.testing.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The rows of each epoch, as workers are killed and come back. An epoch has 12 batches. */
class DealingTest {
  private final Processes job = new Processes();

  @TempDir Path folder;

  @BeforeEach
  void serve() throws Exception {
    job.serve(0);
  }

  @AfterEach
  void killAll() {
    job.close();
  }

  /** The first is lost in the middle of an epoch, and the second in its last step. */
  @ParameterizedTest
  @ValueSource(strings = {"data=prefetched training=8", "data=streamed training=11"})
  void fitDealsEverythingAmongThoseThatRemain(String settings) throws Exception {
    Child survivor = work(0, 2, "loop=fit " + settings.split(" ")[0]);
    Child lost = killWhenHolding(work(1, 2, "loop=fit " + settings));
    String output = survivor.finish() + lost.output();
    assertEquals(everyRow(EPOCHS), epochs(survivor.output(), output));
    assertValidatesEverything(survivor.output(), output);
  }

  @ParameterizedTest
  @ValueSource(strings = {"data=prefetched", "data=streamed"})
  void theRestValidateTheShareOfAWorkerThatIsLostInValidation(String data) throws Exception {
    List<Child> rest = List.of(work(0, 3, "loop=fit " + data), work(2, 3, "loop=fit " + data));
    Child lost = killWhenHolding(work(1, 3, "loop=fit validating=8 " + data));
    String output = rest.get(0).finish() + rest.get(1).finish() + lost.output();
    assertEquals(everyRow(EPOCHS), epochs(rest.get(0).output(), output));
    assertValidatesEverything(rest.get(0).output(), output);
  }

  @Test
  void aRestartedWorkerGetsItsShareAgain() throws Exception {
    String usual = "loop=fit data=prefetched";
    Child survivor = work(0, 2, usual + " training=19");
    Child lost = killWhenHolding(work(1, 2, usual + " training=8"));
    survivor.await("holding");
    Child again = work(1, 2, usual);
    goOnOnceOneIsJoining();
    String output = survivor.finish() + lost.output() + again.finish();

    // It joins the fourth step of the third epoch, and repeats that step's batch.
    List<List<Integer>> expected = everyRow(EPOCHS);
    expected.set(2, sorted(expected.get(2), rows(survivor.output(), "training", 19, 20)));
    assertEquals(expected, epochs(survivor.output(), output));
    assertEquals((1 + 4 + 6) * BATCH, rows(again.output(), "training", 0, 99).size());
    assertValidatesEverything(survivor.output(), output);
  }

  @Test
  void aLoopOfOnesOwnTakesOverAndAThawedOneCatchesUp() throws Exception {
    String usual = "loop=own data=sampled";
    Child survivor = work(0, 2, usual + " training=19");
    Child frozen = work(1, 2, usual + " training=8");
    frozen.await("holding");
    frozen.signal("STOP");
    survivor.await("holding");
    Files.createFile(folder.resolve("go-1"));
    frozen.signal("CONT");
    goOnOnceOneIsJoining();
    // The job has dropped the step in which it was frozen.
    String output = survivor.finish() + frozen.finish().replace("training at 8:", "");

    List<List<Integer>> expected = everyRow(EPOCHS);
    expected.set(2, sorted(expected.get(2), rows(survivor.output(), "training", 19, 20)));
    assertEquals(expected, epochs(survivor.output(), output));
    assertEquals(ends(survivor.output()).get(EPOCHS - 1), ends(frozen.output()).get(EPOCHS - 1));
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 4})
  void aCheckpointRemembersWhatALostWorkerHeld(int workers) throws Exception {
    String usual = "loop=fit data=sampled every=6";
    List<Child> rest =
        List.of(work(0, 3, usual + " training=6"), work(2, 3, usual + " training=6"));
    Child lost = killWhenHolding(work(1, 3, usual + " training=5"));
    await(() -> Files.exists(folder.resolve("run/000001-step-6")));
    job.close();
    String before = rest.get(0).output() + rest.get(1).output() + lost.output();

    job.servers.clear();
    List<Child> resumed = new ArrayList<>();
    for (int rank = 0; rank < workers; rank++) {
      resumed.add(work(rank, workers, usual));
    }
    StringBuilder after = new StringBuilder();
    for (Child each : resumed) {
      after.append(each.finish());
    }
    assertFalse(after.toString().contains("differ"), after::toString);

    // Seven batches were left of the second epoch, which do not go round among four.
    List<List<Integer>> expected = everyRow(EPOCHS);
    if (workers == 4) {
      expected.set(1, sorted(expected.get(1), rows(resumed.get(0).output(), "training", 7, 8)));
    }
    assertEquals(expected, epochs(rest.get(0).output() + resumed.get(0).output(), before + after));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"loop=fit staleness=2", "loop=fit localSteps=5", "loop=barriers staleness=-1"})
  void withOtherConsistenciesTheEpochsAfterALossAreWhole(String settings) throws Exception {
    Child survivor = work(0, 2, "data=sampled " + settings);
    Child lost = killWhenHolding(work(1, 2, "data=sampled training=8 " + settings));
    String output = survivor.finish() + lost.output();
    List<List<Integer>> epochs = epochs(survivor.output(), output);
    epochs.remove(1);
    assertEquals(everyRow(EPOCHS - 1), epochs);
    if (settings.startsWith("loop=fit")) {
      assertValidatesEverything(survivor.output(), output);
    }
  }

  @Test
  void aStaleLoopThatNeverMeetsIsToldWhatItLacks() throws Exception {
    Child survivor = work(0, 2, "loop=own data=sampled staleness=2");
    killWhenHolding(work(1, 2, "loop=own data=sampled staleness=2 training=8"));
    assertContains(survivor.finish(), "among the workers [0, 1], though only [0] are training");
  }

  @Test
  void workersShareOneSplitThatHasNoSeed() throws Exception {
    Child first = work(0, 2, "loop=split data=sampled");
    String output = work(1, 2, "loop=split data=sampled").finish() + first.finish();
    List<Integer> heldOut = rows(output, "validating", 6, 7);
    assertEquals(2 * BATCH, heldOut.size());
    for (List<Integer> epoch : epochs(first.output(), output)) {
      assertEquals(range(ROWS + 2 * BATCH), sorted(epoch, heldOut));
    }
  }

  @Test
  void workersThatShareOutDifferentDataAreRefusedBeforeAnyStep() throws Exception {
    for (Child each :
        List.of(work(0, 2, "loop=fit data=sampled"), work(1, 2, "loop=fit data=sampled more=1"))) {
      assertContains(
          each.fail(), "the training data, or its order, is not the same on workers 0 and 1");
      assertFalse(each.output().contains("training at 1:"));
    }
  }

  private Child work(int rank, int workers, String settings) throws IOException {
    Object[] args = Stream.concat(Stream.of(folder), Stream.of(settings.split(" "))).toArray();
    return job.work(rank, workers, Child.java(RowWorker.class, args));
  }

  private static Child killWhenHolding(Child worker) throws Exception {
    worker.await("holding");
    worker.close();
    return worker;
  }

  private void goOnOnceOneIsJoining() throws Exception {
    await(() -> Child.run(Processes.gradwire("status", job.servers.get(0))).contains("joining"));
    Files.createFile(folder.resolve("go-0"));
  }
}
