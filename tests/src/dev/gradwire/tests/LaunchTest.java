package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.gradwire.testing.Child;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LaunchTest {
  private final Processes job = new Processes();

  @TempDir Path folder;

  @AfterEach
  void killAll() {
    job.close();
  }

  @Test
  void givesEachWorkerItsPlaceAndPrefixesItsLines() throws Exception {
    String output =
        Child.run(
            Processes.launch(
                Processes.command(
                    "sh",
                    "-c",
                    "echo $RANK/$WORLD_SIZE \"$0\"; echo oops >&2; printf '1%%\\r2%%\\r\\nno end'",
                    "a b; $HOME"),
                "-n",
                3));
    for (int rank = 0; rank < 3; rank++) {
      for (String line :
          List.of(rank + "/3 a b; $HOME\n", "oops\n", "1%\r", "2%\r\n", "no end\n")) {
        assertContains(output, "[" + rank + "] " + line);
      }
    }
  }

  @Test
  void sharesOutTheCoresAndMakesATokenForEachJob() throws Exception {
    String script = "echo token $GRADWIRE_TOKEN; grep Cpus_allowed_list /proc/$$/status";
    String first = shell(script, "-n", 2).finish();
    List<String> tokens = found(first, "token (\\w{32})\n");
    assertEquals(tokens.get(0), tokens.get(1));
    assertNotEquals(tokens, found(shell(script, "-n", 2).finish(), "token (\\w{32})\n"));
    List<String> cores = found(first, "list:\\s+(\\S+)");
    assertEquals(
        Runtime.getRuntime().availableProcessors() == 1, cores.get(0).equals(cores.get(1)), first);
  }

  @Test
  void restartsAFailedJobOnlyAsOftenAsItWasAskedTo() throws Exception {
    Child failing = shell("echo try; exit 7", "-n", 1, "--restarts", 2);
    assertEquals(7, failing.status());
    assertEquals(3, found(failing.output(), "(try)").size());
    assertContains(failing.output(), "worker 0 exited with status 7");
    Child missing = job.start(Processes.launch(Processes.command("no-such-program"), "-n", 1));
    assertContains(missing.fail(), "[0] cannot run no-such-program");
    assertContains(job.start(Processes.gradwire("launch", "true")).fail(), "it needs -n");
  }

  @ParameterizedTest
  @CsvSource({"KILL,137", "TERM,143", "failure,3", "success,0"})
  void leavesNoOrphans(String how, int status) throws Exception {
    // Each worker ignores SIGTERM, and has a descendant that has left its session.
    String script =
        "trap '' TERM; (setsid sleep 1000 & echo pid $!); echo pid $$; echo ready $RANK; "
            + "until [ -e "
            + folder
            + "/go ]; do sleep 0.1; done; "
            + (status == 0 ? "" : "[ $RANK = 1 ] && exit 3; sleep 1000");
    Child launcher = shell(script, "-n", 2, "--grace", 0.5, "--restarts", status > 128 ? 5 : 0);
    launcher.await("ready 0");
    launcher.await("ready 1");
    List<ProcessHandle> started =
        found(launcher.output(), "pid (\\d+)").stream()
            .map(id -> ProcessHandle.of(Long.parseLong(id)).orElseThrow())
            .collect(Collectors.toList());
    assertEquals(4, started.size());
    if (status > 128) {
      launcher.signal(how);
    } else {
      assertTrue(folder.resolve("go").toFile().createNewFile());
    }
    assertEquals(status, launcher.status());
    for (ProcessHandle each : started) {
      each.onExit().get(1, TimeUnit.MINUTES);
    }
    assertFalse(launcher.output().contains("again"), launcher.output());
  }

  @Test
  void aProgramUnderAWrapperScriptGetsTimeToSave() throws Exception {
    Child launcher =
        shell(
            "(trap 'sleep 1; echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done);"
                + " true",
            "-n",
            1);
    launcher.await("ready");
    launcher.signal("TERM");
    assertContains(launcher.fail(), "[0] saved");
  }

  @Test
  void namesEachJobAndKeepsTheNameOverItsRestarts() throws Exception {
    String script = "echo name $GRADWIRE_JOB; exit 1";
    List<String> names = found(shell(script, "-n", 2, "--restarts", 1).fail(), "name (\\S+)");
    assertEquals(4, names.size());
    assertEquals(1, names.stream().distinct().count());
    assertFalse(shell("echo name $GRADWIRE_JOB", "-n", 1).finish().contains(names.get(0)));
    job.environment.put("GRADWIRE_JOB", "mine");
    assertContains(shell("echo name $GRADWIRE_JOB", "-n", 1).finish(), "name mine\n");
  }

  @Test
  void warnsWhereAnotherLauncherHasStartedSeveralOfIt() throws Exception {
    assertEquals("", shell("true", "-n", 1).finish());
    job.environment.putAll(
        Map.of("PET_NNODES", "3", "PET_NODE_RANK", "1", "PET_MASTER_ADDR", "127.0.0.1"));
    assertContains(shell("true", "-n", 1).finish(), "PET_NNODES is 3");
  }

  @Test
  void aPauseDoesNotUseUpTheGrace() throws Exception {
    Child launcher =
        shell(
            "trap 'echo stopping; until [ -e "
                + folder
                + "/go ]; do sleep 0.1; done; sleep 0.5; echo saved; exit' TERM;"
                + " echo supervisor $PPID ready; while :; do sleep 0.1; done",
            "-n",
            1,
            "--grace",
            6);
    launcher.await("ready");
    String supervisor = found(launcher.output(), "supervisor (\\d+)").get(0);
    launcher.signal("TERM");
    launcher.await("stopping");
    Child.run(
        Processes.command(
            "sh",
            "-c",
            "kill -STOP $0; sleep 6.5; touch $1/go; kill -CONT $0",
            supervisor,
            folder));
    assertContains(launcher.fail(), "[0] saved");
  }

  @Test
  void passesTheCommandOnAsItWasTyped() throws Exception {
    assertContains(
        job.start(
                Processes.launch(
                    Processes.command("printf", "<%s>", "[a,b]", "", "--", "-n", "--x=", "++"),
                    "-n",
                    1))
            .finish(),
        "<[a,b]><><--><-n><--x=><++>");
  }

  private Child shell(String script, Object... flags) throws Exception {
    return job.start(Processes.launch(Processes.command("sh", "-c", script), flags));
  }

  private static List<String> found(String text, String pattern) {
    return Pattern.compile(pattern)
        .matcher(text)
        .results()
        .map(each -> each.group(1))
        .collect(Collectors.toList());
  }
}
