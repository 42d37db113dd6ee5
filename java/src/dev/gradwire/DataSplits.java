package dev.gradwire;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Deals a data set out among simulated clients, so that their data are unlike. Each method takes
 * the label of every record, and returns each client's indices, as {@code
 * RandomAccessDataset.subDataset} takes them. Every record goes to one client. A count that cannot
 * be met is an {@link IllegalArgumentException}. Safe for concurrent use.
 */
public final class DataSplits {
  private DataSplits() {}

  /**
   * Gives each client a few labels, and an even part of each one's records.
   *
   * @param labels of each record
   * @param clients at least 1
   * @param labelsEach enough that all clients together can hold every label
   * @param seed decides the result
   * @return the indices, by client
   */
  public static List<List<Long>> byLabel(long[] labels, int clients, int labelsEach, long seed) {
    Random random = new Random(seed);
    List<List<Long>> classes = classesOf(labels, clients, random);
    if (labelsEach < 1
        || labelsEach > classes.size()
        || (long) clients * labelsEach < classes.size()) {
      throw new IllegalArgumentException(
          clients
              + " clients with "
              + labelsEach
              + " labels each cannot share "
              + classes.size()
              + " labels");
    }
    double[][] shares = new double[classes.size()][clients];
    int[] holders = new int[classes.size()];
    List<Integer> order = IntStream.range(0, classes.size()).boxed().collect(Collectors.toList());
    for (int client = 0; client < clients; client++) {
      Collections.shuffle(order, random);
      order.sort(Comparator.comparingInt(label -> holders[label]));
      for (int label : order.subList(0, labelsEach)) {
        shares[label][client] = 1;
        holders[label]++;
      }
    }
    return deal(classes, shares, clients);
  }

  /**
   * Shares out each label's records in proportions drawn from a Dirichlet distribution. A client
   * may get nothing.
   *
   * @param labels of each record
   * @param clients at least 1
   * @param alpha above 0. The smaller it is, the more unlike the clients are.
   * @param seed decides the result
   * @return the indices, by client
   */
  public static List<List<Long>> dirichlet(long[] labels, int clients, double alpha, long seed) {
    if (!(alpha > 0 && Double.isFinite(alpha))) {
      throw new IllegalArgumentException("alpha must be above 0, but is " + alpha);
    }
    Random random = new Random(seed);
    List<List<Long>> classes = classesOf(labels, clients, random);
    double[][] shares = new double[classes.size()][clients];
    for (double[] each : shares) {
      Arrays.setAll(each, client -> logGamma(alpha, random));
      double largest = Arrays.stream(each).max().orElseThrow();
      Arrays.setAll(each, client -> Math.exp(each[client] - largest));
    }
    return deal(classes, shares, clients);
  }

  private static List<List<Long>> classesOf(long[] labels, int clients, Random random) {
    if (clients < 1) {
      throw new IllegalArgumentException("there must be at least 1 client");
    }
    Map<Long, List<Long>> classes = new TreeMap<>();
    for (int i = 0; i < labels.length; i++) {
      classes.computeIfAbsent(labels[i], label -> new ArrayList<>()).add((long) i);
    }
    classes.values().forEach(each -> Collections.shuffle(each, random));
    return new ArrayList<>(classes.values());
  }

  private static List<List<Long>> deal(List<List<Long>> classes, double[][] shares, int clients) {
    List<List<Long>> parts =
        Stream.generate(ArrayList<Long>::new).limit(clients).collect(Collectors.toList());
    for (int label = 0; label < classes.size(); label++) {
      List<Long> records = classes.get(label);
      double[] upTo = shares[label].clone();
      Arrays.parallelPrefix(upTo, Double::sum);
      for (int client = 0, from = 0; client < clients; client++) {
        int to =
            Math.max(from, (int) Math.round(records.size() * upTo[client] / upTo[clients - 1]));
        parts.get(client).addAll(records.subList(from, to));
        from = to;
      }
    }
    return parts;
  }

  /** The logarithm of a gamma variate, by Marsaglia and Tsang. A small one would underflow. */
  private static double logGamma(double alpha, Random random) {
    double d = alpha + 2.0 / 3;
    while (true) {
      double x = random.nextGaussian();
      double v = Math.pow(1 + x / Math.sqrt(9 * d), 3);
      if (v > 0 && Math.log(random.nextDouble()) < x * x / 2 + d - d * v + d * Math.log(v)) {
        return Math.log(d * v) + Math.log(1 - random.nextDouble()) / alpha;
      }
    }
  }
}
