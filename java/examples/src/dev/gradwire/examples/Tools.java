package dev.gradwire.examples;

import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** Runs the programs that prepare an example's data. */
final class Tools {
  static final String ROOT = System.getProperty("gradwire.runfiles");

  private Tools() {}

  /** Returns the folder of a list in tools/deps, which it installs on first use. */
  static String install(String list) throws IOException, InterruptedException {
    return run(ROOT + "/tools/deps/ensure", list);
  }

  /** Returns what the command prints. */
  static String run(String... command) throws IOException, InterruptedException {
    ProcessBuilder builder =
        new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT);
    builder.environment().put("HF_HUB_DISABLE_TELEMETRY", "1");
    Process process = builder.start();
    String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    if (process.waitFor() != 0) {
      throw new IOException("the example could not be prepared; see above");
    }
    return output.trim();
  }
}
