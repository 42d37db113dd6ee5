package dev.gradwire;

import ai.djl.training.dataset.RandomAccessDataset;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/**
 * Splits by lists of indices: the parts from {@code ArrayDataset.randomSplit} lose their shuffle
 * when read in order.
 */
final class SeededSplit {
  private SeededSplit() {}

  static RandomAccessDataset[] of(RandomAccessDataset dataset, int[] ratio, long seed) {
    long total = Arrays.stream(ratio).asLongStream().sum();
    if (ratio.length < 2 || total == 0 || Arrays.stream(ratio).anyMatch(each -> each < 0)) {
      throw new IllegalArgumentException(
          "a split needs two or more ratios that are at least 0 and not all 0, but was given "
              + Arrays.toString(ratio));
    }
    List<Long> indices = LongStream.range(0, dataset.size()).boxed().collect(Collectors.toList());
    Collections.shuffle(indices, new Random(seed));
    RandomAccessDataset[] parts = new RandomAccessDataset[ratio.length];
    long before = 0;
    for (int i = 0; i < parts.length; i++) {
      int from = (int) (before * indices.size() / total);
      before += ratio[i];
      parts[i] = dataset.subDataset(indices.subList(from, (int) (before * indices.size() / total)));
    }
    return parts;
  }
}
