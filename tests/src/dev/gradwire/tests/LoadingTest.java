package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Blocks;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.translate.TranslateException;
import ai.djl.util.passthrough.PassthroughNDManager;
import dev.gradwire.Gradwire;
import dev.gradwire.GradwireException;
import dev.gradwire.NativeParameterServer;
import dev.gradwire.testing.Child;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.io.IOException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.FileTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** How fresh JVMs load the natives, or say why they cannot. */
class LoadingTest {
  private static final String WORKS = "listener: native\nbuilder: works\nserver: works\n";

  @TempDir Path cache;

  @Test
  void jvmsThatStartTogetherShareOneCopy() throws Exception {
    List<Child> children = new ArrayList<>();
    try {
      for (int i = 0; i < 4; i++) {
        children.add(Child.start(child("plain")));
      }
      for (Child child : children) {
        assertContains(child.finish(), WORKS);
      }
    } finally {
      children.forEach(Child::close);
    }
    Map<Path, FileTime> unpacked = unpacked();
    assertEquals(1, unpacked.keySet().stream().map(Path::getParent).distinct().count());
    assertTrue(
        unpacked.keySet().stream().allMatch(file -> file.toString().contains(".so")),
        unpacked.toString());

    assertContains(Child.run(child("plain")), WORKS);
    assertEquals(unpacked, unpacked(), "a later JVM unpacked again");
  }

  @Test
  void mendsFilesThatWereRemovedOrCutShort() throws Exception {
    Child.run(child("plain"));
    Path folder = unpacked().keySet().iterator().next().getParent();
    Files.delete(folder.resolve("libhwy.so.1"));
    try (FileChannel file =
        FileChannel.open(folder.resolve("libgradwire_jni.so"), StandardOpenOption.WRITE)) {
      file.truncate(5000);
    }
    assertContains(Child.run(child("plain")), WORKS);
  }

  @Test
  void usesOnlyItsOwnLibrariesAndOneThreadPool() throws Exception {
    List<String> mapped =
        Child.run(child("maps"))
            .lines()
            .filter(line -> line.startsWith("/"))
            .collect(Collectors.toList());
    assertEquals(
        1,
        mapped.stream().filter(file -> file.matches(".*/libg?omp.*")).count(),
        mapped.toString());
    mapped.removeIf(file -> !file.matches(".*/lib(absl|protobuf|hwy|gradwire).*"));
    assertFalse(mapped.isEmpty());
    mapped.forEach(file -> assertContains(file, cache.getFileName().toString()));
  }

  @Test
  void twoClassLoadersShareOneLibrary() throws Exception {
    assertEquals(2, Child.run(child("twoLoaders")).split(WORKS, -1).length - 1);
    assertTrue(unpacked().keySet().stream().noneMatch(file -> file.toString().contains("link")));
  }

  @Test
  void aSecondBuildInOneJvmIsRefused() throws Exception {
    String output = Child.run(child("twoBuilds"));
    assertContains(output, WORKS);
    assertContains(output, "builder: Another build of Gradwire is loaded");
  }

  @Test
  void wrongPlatform() throws Exception {
    assertUnavailable(child("macOS"), "needs Linux on x86_64, but this is Mac OS X on aarch64");
  }

  @Test
  void wrongLibTorch() throws Exception {
    ProcessBuilder command = child("plain");
    command.environment().put("PYTORCH_VERSION", "2.5.1");
    assertUnavailable(command, "needs LibTorch 2.7.1, but DJL has loaded 2.5.1");
  }

  @Test
  void anotherLibTorchThatDjlTakesForTheRightOne() throws Exception {
    Path folder = Files.createDirectory(cache.resolve("libtorch"));
    for (Path library :
        List.of(
            Path.of("../other_libtorch/lib/libc10.so"),
            Path.of("../other_libtorch/lib/libtorch.so"),
            Path.of("../other_libtorch/lib/libtorch_cpu.so"),
            Path.of(System.getenv("PYTORCH_LIBRARY_PATH"), "libdjl_torch.so"))) {
      Files.createSymbolicLink(folder.resolve(library.getFileName()), library.toRealPath());
    }
    ProcessBuilder command = child("plain");
    command.environment().remove("PYTORCH_VERSION");
    command.environment().put("PYTORCH_LIBRARY_PATH", folder.toString());
    assertUnavailable(command, "needs LibTorch 2.7.1, but DJL has loaded 2.7.0");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "Trainer.parameterStore",
        "Trainer.gradientsChecked",
        "ParameterStore.parameterServer",
        "BaseNDManager.resources",
        "Optimizer.numUpdate",
        "Adam.beta1",
        "Batch.progress"
      })
  void aDjlWhosePrivateFieldDiffers(String field) throws Exception {
    Path classes = djlWithout(field.split("\\.")[1]);
    ProcessBuilder command = child("fit");
    command.environment().compute("CLASSPATH", (key, path) -> classes + ":" + path);
    List<String> lines = Child.run(command).lines().collect(Collectors.toList());
    assertTrue(lines.contains("listener: stock, and it trains"), lines::toString);
    assertTrue(lines.contains("keeps its executor: true"), lines::toString);
    for (String start : List.of("[main] WARN dev.gradwire.Gradwire", "built listener: ")) {
      assertTrue(
          lines.stream().anyMatch(line -> line.startsWith(start) && line.contains(field + ",")),
          lines::toString);
    }
  }

  @Test
  void wrongEngine() throws Exception {
    String output = Child.run(child("otherEngine"));
    assertContains(
        output,
        "needs DJL's PyTorch engine, but this model is on Other. Training goes on with DJL's own");
    assertContains(
        output, "built listener: Gradwire needs DJL's PyTorch engine, but this model is on Other.");
  }

  @Test
  void missingEngine() throws Exception {
    String output = Child.run(without("pytorch-engine", child("noTrainer")));
    assertContains(
        output,
        "builder: Gradwire needs DJL's PyTorch engine, but the engines on the class path are");
  }

  @Test
  void missingNatives() throws Exception {
    assertUnavailable(without("gradwire-linux-x86_64", child("plain")), "classifier linux-x86_64");
  }

  @Test
  void cacheThatCannotBeWritten() throws Exception {
    Files.writeString(cache.resolve("gradwire"), "a file where a folder should be");
    assertUnavailable(child("plain"), "Set DJL_CACHE_DIR");
  }

  private static void assertUnavailable(ProcessBuilder command, String reason) throws Exception {
    String output = Child.run(command);
    assertContains(output, "listener: stock");
    for (String start : List.of("[main] WARN dev.gradwire.Gradwire", "builder: ", "server: ")) {
      assertTrue(
          output.lines().anyMatch(line -> line.startsWith(start) && line.contains(reason)), output);
    }
  }

  private ProcessBuilder child(String mode) {
    ProcessBuilder command = Child.java(Program.class, mode);
    command.environment().put("DJL_CACHE_DIR", cache.toString());
    return command;
  }

  private static ProcessBuilder without(String jar, ProcessBuilder command) {
    command
        .environment()
        .compute("CLASSPATH", (key, path) -> path.replace(jar + ".jar", "absent.jar"));
    return command;
  }

  /** Returns a folder with those of DJL's classes that use a name, in which it is another. */
  private Path djlWithout(String name) throws IOException {
    // In a class file, a name is the tag 1, two bytes of length, and its letters.
    String constant = "\1\0" + (char) name.length() + name;
    String renamed = constant.substring(0, constant.length() - 1) + "_";
    Path folder = cache.resolve("djl");
    for (String jar : System.getProperty("java.class.path").split(":")) {
      if (!jar.matches(".*/(api|pytorch-engine)\\.jar")) {
        continue;
      }
      try (ZipFile zip = new ZipFile(jar)) {
        for (ZipEntry entry : Collections.list(zip.entries())) {
          String bytes = new String(zip.getInputStream(entry).readAllBytes(), ISO_8859_1);
          if (bytes.contains(constant)) {
            Path file = folder.resolve(entry.getName());
            Files.createDirectories(file.getParent());
            Files.writeString(file, bytes.replace(constant, renamed), ISO_8859_1);
          }
        }
      }
    }
    return folder;
  }

  private Map<Path, FileTime> unpacked() throws IOException {
    Map<Path, FileTime> files = new TreeMap<>();
    try (Stream<Path> all = Files.walk(cache.resolve("gradwire"))) {
      for (Path file : all.filter(Files::isRegularFile).collect(Collectors.toList())) {
        files.put(file, Files.getLastModifiedTime(file));
      }
    }
    return files;
  }

  static final class Program {
    private Program() {}

    public static void main(String[] args) throws Exception {
      String mode = args[0];
      if (mode.startsWith("two")) {
        runInOwnLoader();
        if (mode.equals("twoBuilds")) {
          // What is mapped now has another hash than the next loader's.
          Path cache = Path.of(System.getenv("DJL_CACHE_DIR"), "gradwire");
          Files.move(cache.resolve(cache.toFile().list()[0]), cache.resolve("0123456789abcdef"));
        }
        runInOwnLoader();
        return;
      }
      if (mode.equals("otherEngine")) {
        newTrainerOnOtherEngine(Gradwire.listener());
        report("built listener", () -> newTrainerOnOtherEngine(Gradwire.builder().build()));
        return;
      }
      if (mode.equals("fit")) {
        System.out.println("listener: " + fit(Gradwire.listener()));
        report("built listener", () -> fit(Gradwire.builder().build()));
        System.out.println("keeps its executor: " + keepsItsExecutor());
        return;
      }
      if (!mode.equals("noTrainer")) {
        // The trainer is never closed, and must not keep the JVM from ending.
        Digits digits = Digits.mlp();
        if (mode.equals("macOS")) {
          System.setProperty("os.name", "Mac OS X");
          System.setProperty("os.arch", "aarch64");
        }
        Gradwire listener = Gradwire.listener();
        digits.train(
            digits.trainer(Side.STOCK.config(Optimizers.adam()).addTrainingListeners(listener)), 1);
        System.out.println("listener: " + (listener.getStep() == 1 ? "native" : "stock"));
      }
      report("builder", () -> Gradwire.builder().build());
      report("server", () -> new NativeParameterServer(Optimizers.adam()));
      if (mode.equals("maps")) {
        Files.readAllLines(Path.of("/proc/self/maps")).stream()
            .filter(line -> line.contains(".so"))
            .map(line -> line.substring(line.indexOf('/')))
            .distinct()
            .forEach(System.out::println);
      }
    }

    private static String fit(Gradwire listener) {
      try (Digits digits = Digits.mlp();
          Trainer trainer = digits.trainer(Digits.config(listener))) {
        float[] before = digits.weights();
        listener.fit(trainer, 1, digits.dataset(2 * Digits.BATCH).build(), null);
        return (listener.getStep() > 0 ? "native" : "stock")
            + (Arrays.equals(before, digits.weights()) ? "" : ", and it trains");
      } catch (IOException | TranslateException e) {
        throw new AssertionError(e);
      }
    }

    /** Gradwire takes it from a trainer with several devices, but only if it goes on to run. */
    private static boolean keepsItsExecutor() {
      TrainingConfig config =
          Side.STOCK
              .config(Optimizers.adam())
              .optDevices(new Device[] {Device.cpu(), Device.of("mps", 0)})
              .optExecutorService()
              .addTrainingListeners(Gradwire.listener());
      try (Model model = Model.newInstance("empty")) {
        model.setBlock(Blocks.identityBlock());
        return model.newTrainer(config).getExecutorService().isPresent();
      }
    }

    /** As in an application server, which shares DJL between its applications. */
    private static void runInOwnLoader() throws Exception {
      List<URL> jars = new ArrayList<>();
      for (String jar : System.getProperty("java.class.path").split(":")) {
        jars.add(Path.of(jar).toUri().toURL());
      }
      ClassLoader withoutGradwire =
          new ClassLoader(Program.class.getClassLoader()) {
            @Override
            protected Class<?> loadClass(String name, boolean resolve)
                throws ClassNotFoundException {
              if (name.startsWith("dev.gradwire.")) {
                throw new ClassNotFoundException(name);
              }
              return super.loadClass(name, resolve);
            }
          };
      Method main =
          new URLClassLoader(jars.toArray(URL[]::new), withoutGradwire)
              .loadClass(Program.class.getName())
              .getMethod("main", String[].class);
      main.setAccessible(true);
      main.invoke(null, (Object) new String[] {"plain"});
    }

    private static void report(String what, Runnable action) {
      try {
        action.run();
        System.out.println(what + ": works");
      } catch (GradwireException e) {
        System.out.println(what + ": " + e.getMessage());
      }
    }

    private static void newTrainerOnOtherEngine(Gradwire listener) {
      NDManager manager = new PassthroughNDManager(new OtherEngine(), Device.cpu());
      Model model =
          (Model)
              Proxy.newProxyInstance(
                  Program.class.getClassLoader(),
                  new Class<?>[] {Model.class},
                  (proxy, method, arguments) -> manager);
      new Trainer(
          model,
          Side.STOCK
              .config(Optimizers.adam())
              .optDevices(new Device[] {Device.cpu()})
              .addTrainingListeners(listener));
    }
  }

  /** Just enough of an engine for a trainer to be constructed. */
  private static final class OtherEngine extends Engine {
    @Override
    public String getEngineName() {
      return "Other";
    }

    @Override
    public Engine getAlternativeEngine() {
      return null;
    }

    @Override
    public int getRank() {
      return 0;
    }

    @Override
    public String getVersion() {
      return "1";
    }

    @Override
    public boolean hasCapability(String capability) {
      return false;
    }

    @Override
    public Model newModel(String name, Device device) {
      throw new UnsupportedOperationException();
    }

    @Override
    public NDManager newBaseManager() {
      throw new UnsupportedOperationException();
    }

    @Override
    public NDManager newBaseManager(Device device) {
      throw new UnsupportedOperationException();
    }
  }
}
