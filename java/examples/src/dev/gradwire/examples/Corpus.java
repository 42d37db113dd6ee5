package dev.gradwire.examples;

import java.io.IOException;
import java.nio.charset.CharacterCodingException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** The words of a folder of UTF-8 text files, as numbers. Every tenth passage is held out. */
final class Corpus {
  private static final int MOST_WORDS_KNOWN = 1000;
  private static final long MOST_BYTES = 64 << 20;
  private static final int LEAST_PASSAGES = 40;

  /** Each has {@code length + 1} words. The number 0 stands for all the rare ones. */
  final List<long[]> training = new ArrayList<>();

  final List<long[]> heldOut = new ArrayList<>();
  final int vocabulary;

  Corpus(Path folder, int length) throws IOException {
    List<String> words = wordsIn(folder);
    List<List<String>> passages =
        IntStream.range(0, words.size() / (length + 1))
            .mapToObj(i -> words.subList(i * (length + 1), (i + 1) * (length + 1)))
            .collect(Collectors.toList());
    if (passages.size() < LEAST_PASSAGES) {
      throw new IOException(
          folder
              + " holds "
              + words.size()
              + " words, and needs at least "
              + LEAST_PASSAGES * (length + 1));
    }
    Map<String, Integer> counts = new TreeMap<>();
    IntStream.range(0, passages.size())
        .filter(i -> i % 10 != 9)
        .forEach(i -> passages.get(i).forEach(word -> counts.merge(word, 1, Integer::sum)));
    Map<String, Long> numbers = new HashMap<>();
    counts.entrySet().stream()
        .filter(each -> each.getValue() > 1)
        .sorted(Map.Entry.comparingByValue(Comparator.reverseOrder()))
        .limit(MOST_WORDS_KNOWN - 1)
        .forEachOrdered(each -> numbers.put(each.getKey(), numbers.size() + 1L));
    vocabulary = numbers.size() + 1;
    for (int i = 0; i < passages.size(); i++) {
      (i % 10 == 9 ? heldOut : training)
          .add(
              passages.get(i).stream().mapToLong(word -> numbers.getOrDefault(word, 0L)).toArray());
    }
  }

  /** Of the held-out words that are predicted, by the training words' frequencies plus one. */
  double unigramPerplexity() {
    double[] counts = new double[vocabulary];
    Arrays.fill(counts, 1);
    training.stream().flatMapToLong(Arrays::stream).forEach(word -> counts[(int) word]++);
    double total = Arrays.stream(counts).sum();
    return Math.exp(
        heldOut.stream()
            .flatMapToLong(each -> Arrays.stream(each).skip(1))
            .mapToDouble(word -> Math.log(total / counts[(int) word]))
            .average()
            .orElseThrow());
  }

  private static List<String> wordsIn(Path folder) throws IOException {
    if (!Files.isDirectory(folder)) {
      throw new IOException(folder + " is not a folder");
    }
    Set<Path> files = new TreeSet<>();
    try (Stream<Path> all = Files.walk(folder.toRealPath())) {
      for (Path each : all.filter(Files::isRegularFile).collect(Collectors.toList())) {
        files.add(each.toRealPath());
      }
    }
    if (files.stream().mapToLong(each -> each.toFile().length()).sum() > MOST_BYTES) {
      throw new IOException(folder + " holds more than " + (MOST_BYTES >> 20) + " MiB");
    }
    List<String> words = new ArrayList<>();
    Pattern word = Pattern.compile("[\\p{L}\\p{N}]+|[.,;:!?]");
    for (Path each : files) {
      word.matcher(read(each).toLowerCase(Locale.ROOT))
          .results()
          .forEach(found -> words.add(found.group()));
    }
    return words;
  }

  private static String read(Path file) throws IOException {
    try {
      return Files.readString(file);
    } catch (CharacterCodingException e) {
      throw new IOException(file + " is not UTF-8 text: save it as that, or move it away", e);
    }
  }
}
