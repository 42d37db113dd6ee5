package dev.gradwire.internal.jni;

import ai.djl.engine.Engine;
import ai.djl.engine.EngineException;
import ai.djl.util.Utils;
import dev.gradwire.GradwireException;
import java.io.IOException;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Checks that Gradwire can run in this JVM, and loads its native library. */
public final class NativeLoader {
  public static final String DJL_VERSIONS = "0.34 to 0.40";

  private static final String ENGINE = "PyTorch";
  private static final String LIBTORCH = "2.7.1";

  /** The version that LibTorch itself gives, or null until the library is loaded. */
  private static String linkedVersion;

  private NativeLoader() {}

  /** Starts DJL's PyTorch engine, and then does as {@link #load(Engine)}. */
  public static void load() {
    checkPlatform();
    if (!Engine.hasEngine(ENGINE)) {
      throw new GradwireException(
          "Gradwire needs DJL's PyTorch engine, but the engines on the class path are "
              + Engine.getAllEngines()
              + ". Add the dependency ai.djl.pytorch:pytorch-engine.");
    }
    try {
      load(Engine.getEngine(ENGINE));
    } catch (EngineException e) {
      throw new GradwireException(
          "Gradwire needs DJL's PyTorch engine, which did not start: " + e.getMessage(), e);
    }
  }

  /**
   * Loads the library, once. It links to the LibTorch that {@code engine} has loaded.
   *
   * @throws GradwireException saying what was found and what is needed
   */
  public static synchronized void load(Engine engine) {
    checkPlatform();
    if (!ENGINE.equals(engine.getEngineName())) {
      throw new GradwireException(
          "Gradwire needs DJL's PyTorch engine, but this model is on "
              + engine.getEngineName()
              + ".");
    }
    if (linkedVersion == null) {
      // DJL only repeats what it was told to load. That keeps most other versions from being
      // linked at all, but PYTORCH_LIBRARY_PATH can lead to any.
      checkLibTorch(engine.getVersion());
      loadLibrary();
      Matcher version =
          Pattern.compile("\\bTORCH_VERSION=([\\d.]+)")
              .matcher(Native.text(Native.describeLibTorch()));
      linkedVersion = version.find() ? version.group(1) : "one that does not give its version";
    }
    checkLibTorch(linkedVersion);
  }

  private static void checkLibTorch(String version) {
    if (!LIBTORCH.equals(version)) {
      throw new GradwireException(
          String.format(
              "Gradwire needs LibTorch %s, but DJL has loaded %s. Use DJL %s with"
                  + " ai.djl.pytorch:pytorch-native-* at %1$s, and check PYTORCH_VERSION and"
                  + " PYTORCH_LIBRARY_PATH.",
              LIBTORCH, version, DJL_VERSIONS));
    }
  }

  private static void loadLibrary() {
    Path cache = Utils.getCacheDir().resolve("gradwire").toAbsolutePath();
    try {
      SharedLibrary.load(NativeFiles.unpack(cache));
    } catch (IOException e) {
      throw new GradwireException(
          String.format(
              "Gradwire could not unpack its native libraries into %s: %s. Set DJL_CACHE_DIR to a"
                  + " writable folder.",
              cache, e),
          e);
    } catch (UnsatisfiedLinkError e) {
      throw new GradwireException(
          String.format(
              "Gradwire's native library did not load: %s. It needs glibc 2.29, the libstdc++ of"
                  + " GCC 12, LibTorch %s with the C++11 ABI (check PYTORCH_LIBRARY_PATH), and a"
                  + " folder (DJL_CACHE_DIR) from which programs may run.",
              e.getMessage(), LIBTORCH),
          e);
    }
  }

  private static void checkPlatform() {
    String os = System.getProperty("os.name");
    String arch = System.getProperty("os.arch");
    if (!"Linux".equals(os) || !("amd64".equals(arch) || "x86_64".equals(arch))) {
      throw new GradwireException(
          "Gradwire needs Linux on x86_64, but this is " + os + " on " + arch + ".");
    }
  }
}
