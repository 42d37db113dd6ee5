package dev.gradwire.docs;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import dev.gradwire.Gradwire;
import java.io.File;
import java.io.IOException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Holds docs/options.md to the jar's public classes, and to the program's own help. */
final class OptionsPageTest {
  private static final Path ROOT = Path.of(System.getProperty("gradwire.runfiles"));

  @Test
  void listsEveryJavaOptionInTheSectionOfItsClass() throws Exception {
    List<String> missing = new ArrayList<>();
    for (Class<?> type : publicClasses()) {
      String name = type.getCanonicalName().replace("dev.gradwire.", "");
      for (Method method : type.getDeclaredMethods()) {
        if (Modifier.isPublic(method.getModifiers())
            && method.getReturnType() == type
            && method.getName().matches("(opt|set|add|with)[A-Z].*")
            && !rowsUnder(name).contains("`" + method.getName() + "(")) {
          missing.add(name + "." + method.getName());
        }
      }
    }
    assertEquals(List.of(), missing, "docs/options.md lacks these");
  }

  @Test
  void listsEveryFlagInTheSectionOfItsCommand() throws Exception {
    List<String> missing = new ArrayList<>();
    int flags = 0;
    for (String command : matches("(?m)^  ([a-z]+)  ", help())) {
      String rows = rowsUnder("gradwire " + command);
      for (String flag : matches("(?m)^ {1,8}(?:-\\w, +)?(--\\w[\\w-]*)", help(command))) {
        flags++;
        if (!rows.contains("`" + flag + "`") && !rows.contains("`" + flag + " ")) {
          missing.add(command + " " + flag);
        }
      }
    }
    assertFalse(flags == 0, "no flag was found in the help");
    assertEquals(List.of(), missing, "docs/options.md lacks these");
  }

  /** Returns the table rows of the sections whose heading or introduction names the owner. */
  private static String rowsUnder(String owner) throws IOException {
    return Stream.of(Files.readString(ROOT.resolve("docs/options.md")).split("\n#+ "))
        .filter(section -> section.split("\n\\|")[0].contains("`" + owner + "`"))
        .flatMap(String::lines)
        .filter(line -> line.startsWith("|"))
        .collect(Collectors.joining("\n"));
  }

  private static List<Class<?>> publicClasses() throws Exception {
    List<Class<?>> classes = new ArrayList<>();
    File file =
        new File(Gradwire.class.getProtectionDomain().getCodeSource().getLocation().toURI());
    try (JarFile jar = new JarFile(file)) {
      String entries = jar.stream().map(JarEntry::getName).collect(Collectors.joining("\n"));
      for (String name : matches("(?m)^dev/gradwire/([\\w$]+)\\.class$", entries)) {
        Class<?> type =
            Class.forName("dev.gradwire." + name, false, Gradwire.class.getClassLoader());
        if (isPublic(type)) {
          classes.add(type);
        }
      }
    }
    assertFalse(classes.isEmpty(), "no public class was found in " + file);
    return classes;
  }

  private static boolean isPublic(Class<?> type) {
    return type == null
        || (Modifier.isPublic(type.getModifiers()) && isPublic(type.getEnclosingClass()));
  }

  private static String help(String... command) throws IOException, InterruptedException {
    List<String> words = new ArrayList<>(List.of(ROOT + "/cc/cli/gradwire", "help"));
    words.addAll(List.of(command));
    Process process = new ProcessBuilder(words).redirectErrorStream(true).start();
    String text = new String(process.getInputStream().readAllBytes(), UTF_8);
    assertEquals(0, process.waitFor(), text);
    return text;
  }

  private static List<String> matches(String pattern, String text) {
    return Pattern.compile(pattern)
        .matcher(text)
        .results()
        .map(match -> match.group(1))
        .collect(Collectors.toList());
  }
}
