package dev.gradwire.bench;

import ai.djl.engine.Engine;
import ai.djl.pytorch.jni.JniUtils;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** The machine and the process that a benchmark runs in. */
final class Machine {
  private Machine() {}

  static String describe() throws IOException {
    Engine engine = Engine.getInstance();
    return String.format(
        "%s, %s, %d threads; Java %s, DJL %s, LibTorch %s",
        field("/proc/cpuinfo", "model name"),
        field("/proc/cpuinfo", "flags").contains("avx512f") ? "AVX-512" : "no AVX-512",
        JniUtils.getNumThreads(),
        Runtime.version().feature(),
        Engine.getDjlVersion(),
        engine.getVersion());
  }

  /** Returns the most memory that this process has had resident, in MiB. */
  static double peakMemory() throws IOException {
    return mebibytes("VmHWM");
  }

  static double residentMemory() throws IOException {
    return mebibytes("VmRSS");
  }

  private static double mebibytes(String name) throws IOException {
    return Double.parseDouble(field("/proc/self/status", name).split(" ")[0]) / 1024;
  }

  /**
   * Turns flush-to-zero on for LibTorch's threads, which speeds up the peers. DJL has no way to.
   */
  static void flushDenormals() {
    load("libflush_denormals.so");
  }

  /** Loads one of this package's native libraries, after the LibTorch that it needs. */
  static void load(String library) {
    Engine.getInstance();
    System.load(file(library));
  }

  /** Returns the path of a file of this package. */
  static String file(String name) {
    return System.getProperty("gradwire.runfiles") + "/tools/bench/" + name;
  }

  /** Returns the Python of a peer's environment, which it installs on first use. */
  static String python(String environment) throws IOException {
    Process ensure =
        new ProcessBuilder(file("../deps/ensure"), environment)
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
    String folder =
        new String(ensure.getInputStream().readAllBytes(), StandardCharsets.UTF_8).trim();
    if (folder.isEmpty()) {
      throw new IOException(environment + " could not be installed");
    }
    return folder + "/bin/python";
  }

  /** The command for a script of PyTorch, whose large tensors get huge pages as our state does. */
  static List<String> torch(String script, String... args) throws IOException {
    List<String> words =
        new ArrayList<>(List.of("env", hugePages(true), python("torch"), file(script)));
    words.addAll(List.of(args));
    return words;
  }

  /** The command for one of this package's classes in a JVM of its own, with these variables. */
  static List<String> java(Class<?> main, List<String> variables, String... args) {
    List<String> words = new ArrayList<>(List.of("env"));
    words.addAll(variables);
    words.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    for (String name : List.of("gradwire.runfiles", Workload.MODULE)) {
      words.add("-D" + name + "=" + System.getProperty(name));
    }
    words.add("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    words.addAll(List.of("-cp", System.getProperty("java.class.path"), main.getName()));
    words.addAll(List.of(args));
    return words;
  }

  /** The variable that tells LibTorch whether to ask for huge pages. */
  static String hugePages(boolean on) {
    return "THP_MEM_ALLOC_ENABLE=" + (on ? 1 : 0);
  }

  static BufferedReader input() {
    return new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
  }

  /** Gives a command of {@link #torch} jemalloc, which then keeps its memory, on huge pages. */
  static List<String> withJemalloc(List<String> command) throws IOException {
    Path library = Path.of(python("torch")).getParent().resolveSibling("lib/libjemalloc.so");
    List<String> words =
        new ArrayList<>(
            List.of(
                "env",
                "LD_PRELOAD=" + library,
                "MALLOC_CONF=thp:always,oversize_threshold:0,dirty_decay_ms:-1,muzzy_decay_ms:-1"));
    words.addAll(command);
    return words;
  }

  private static String field(String file, String name) throws IOException {
    for (String line : Files.readAllLines(Path.of(file))) {
      if (line.startsWith(name)) {
        return line.substring(line.indexOf(':') + 1).trim();
      }
    }
    throw new IOException(file + " has no " + name);
  }
}
