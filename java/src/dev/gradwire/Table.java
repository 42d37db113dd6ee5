package dev.gradwire;

import dev.gradwire.proto.TableSpec;

/**
 * The settings of one table of an {@link EmbeddingTables} block. They are checked when the block is
 * built. Immutable.
 *
 * <pre>{@code
 * Table.of("user", 32).withAdmission(2).withEviction(100_000)
 * }</pre>
 */
public final class Table {
  final TableSpec spec;

  private Table(TableSpec.Builder spec) {
    this.spec = spec.build();
  }

  /**
   * Describes a table that gives every id a row in its first step, and keeps it.
   *
   * @param name letters, digits, _ and -
   * @param width the numbers in a row, from 1 to 65,536
   * @return the settings
   */
  public static Table of(String name, int width) {
    return new Table(
        TableSpec.newBuilder().setName(name).setWidth(width).setScale(0.05).setAdmitAfter(1));
  }

  /**
   * Sets the seed, which decides with the table's name and an id what that id's row starts as.
   *
   * @param seed any number; 0 by default
   * @return new settings
   */
  public Table withSeed(long seed) {
    return new Table(spec.toBuilder().setSeed(seed));
  }

  /**
   * Has each row start uniform between -scale and scale.
   *
   * @param scale at least 0; 0.05 by default
   * @return new settings
   */
  public Table withScale(double scale) {
    return new Table(spec.toBuilder().setScale(scale));
  }

  /**
   * Gives an id its row only once it has been in so many steps.
   *
   * @param steps at least 1; 1 by default
   * @return new settings
   */
  public Table withAdmission(int steps) {
    return new Table(spec.toBuilder().setAdmitAfter(steps));
  }

  /**
   * Forgets a row or a count after so many steps without its id.
   *
   * @param steps at least 1, or 0 for never, which is the default
   * @return new settings
   */
  public Table withEviction(int steps) {
    return new Table(spec.toBuilder().setEvictAfter(steps));
  }

  /**
   * Bounds the memory of the rows, their state and their index, on all shards together. An id for
   * which there is no room keeps its starting value.
   *
   * @param bytes at least 1 MiB, or 0 for no limit, which is the default
   * @return new settings
   */
  public Table withMemoryLimit(long bytes) {
    return new Table(spec.toBuilder().setMaxBytes(bytes));
  }
}
