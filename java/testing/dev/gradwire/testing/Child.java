package dev.gradwire.testing;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** Another process. Closing it kills it. */
public final class Child implements AutoCloseable {
  private final Path output;
  private final Process process;

  private Child(ProcessBuilder builder) throws IOException {
    output = Files.createTempFile("child", ".log");
    process = builder.redirectErrorStream(true).redirectOutput(output.toFile()).start();
  }

  /** Returns the command for a JVM with this one's class path and environment. */
  public static ProcessBuilder java(Class<?> main, Object... args) {
    List<String> words = new ArrayList<>();
    words.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    words.add("-Xcheck:jni");
    words.add("-XX:TieredStopAtLevel=1");
    words.add("-Djava.io.tmpdir=" + System.getProperty("java.io.tmpdir"));
    words.add("-Dgradwire.runfiles=" + System.getProperty("gradwire.runfiles"));
    words.add(main.getName());
    Arrays.stream(args).map(Object::toString).forEach(words::add);
    ProcessBuilder builder = new ProcessBuilder(words);
    builder.environment().put("CLASSPATH", System.getProperty("java.class.path"));
    return builder;
  }

  public static Child start(ProcessBuilder command) throws IOException {
    return new Child(command);
  }

  /** Runs a command that must succeed, and returns what it printed. */
  public static String run(ProcessBuilder command) throws IOException, InterruptedException {
    try (Child child = start(command)) {
      return child.finish();
    }
  }

  /** Waits for a successful exit, and returns what the child printed. */
  public String finish() throws IOException, InterruptedException {
    assertEquals(0, status(), output());
    return output();
  }

  /** Does the same for an exit that is not successful. */
  public String fail() throws IOException, InterruptedException {
    assertNotEquals(0, status(), output());
    return output();
  }

  /** Waits for the exit status. */
  public int status() throws IOException, InterruptedException {
    boolean ended = process.waitFor(4, TimeUnit.MINUTES);
    assertTrue(ended, "the child did not end:\n" + output());
    return process.exitValue();
  }

  public long pid() {
    return process.pid();
  }

  public boolean isAlive() {
    return process.isAlive();
  }

  /** Sends a signal, such as STOP. */
  public void signal(String name) throws IOException, InterruptedException {
    run(new ProcessBuilder("sh", "-c", "kill -" + name + " " + process.pid()));
  }

  /** Waits until the child has printed {@code text}. */
  public void await(String text) throws IOException, InterruptedException {
    long deadline = System.nanoTime() + TimeUnit.MINUTES.toNanos(4);
    for (boolean alive = true; !output().contains(text); alive = process.isAlive()) {
      assertTrue(
          alive && System.nanoTime() < deadline,
          "the child never printed " + text + ":\n" + output());
      Thread.sleep(2);
    }
  }

  /** Sends SIGTERM, and waits for the end. */
  public void terminate() {
    process.destroy();
    process.onExit().orTimeout(4, TimeUnit.MINUTES).join();
  }

  public String output() throws IOException {
    return Files.readString(output);
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }
}
