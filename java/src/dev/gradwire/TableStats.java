package dev.gradwire;

import dev.gradwire.proto.TableState;

/** How a table stood at one moment. In a cluster it counts all the shards. Immutable. */
public final class TableStats {
  private final TableState state;

  TableStats(TableState state) {
    this.state = state;
  }

  /**
   * Counts the ids that have rows.
   *
   * @return at least 0
   */
  public long getRows() {
    return state.getRows();
  }

  /**
   * Counts the ids that are waiting to be admitted.
   *
   * @return at least 0
   */
  public long getCounted() {
    return state.getCounted();
  }

  /**
   * Counts how often a step has had no room for an id, since the table was made or loaded.
   *
   * @return at least 0
   */
  public long getRefused() {
    return state.getRefused();
  }

  /**
   * Returns the memory of the rows, their state and their index.
   *
   * @return at least 0
   */
  public long getBytes() {
    return state.getBytes();
  }

  @Override
  public String toString() {
    return getRows()
        + " rows in "
        + getBytes()
        + " bytes, "
        + getCounted()
        + " ids waiting, "
        + getRefused()
        + " refused";
  }
}
