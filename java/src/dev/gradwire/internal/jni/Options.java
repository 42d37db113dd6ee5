package dev.gradwire.internal.jni;

import dev.gradwire.Cluster;
import dev.gradwire.proto.Gathered;
import dev.gradwire.proto.RunSpec;

/** What a {@code Gradwire.Builder} was told: the core's settings, and Java's own. Immutable. */
public final class Options {
  /** The cluster of a program that has named none. */
  public static final Cluster ALONE = Cluster.builder().build();

  public final RunSpec spec;
  public final Cluster cluster;
  public final Tuning tuning;
  public final boolean allowDataChange;
  public final boolean ownDataPosition;

  /** Null for no checkpoints. */
  public final String checkpointFolder;

  /** {@code spec} must hold the settings of {@code cluster}. */
  public Options(
      RunSpec spec,
      Cluster cluster,
      Tuning tuning,
      boolean allowDataChange,
      boolean ownDataPosition) {
    this.spec = spec;
    this.cluster = cluster;
    this.tuning = tuning;
    this.allowDataChange = allowDataChange;
    this.ownDataPosition = ownDataPosition;
    checkpointFolder = spec.getCheckpointFolder().isEmpty() ? null : spec.getCheckpointFolder();
  }

  public boolean hasCopies() {
    return inCluster() && spec.getCluster().getCopies() > 1;
  }

  public boolean inCluster() {
    return cluster.getWorldSize() != 1 || spec.getCluster().getServersCount() > 0;
  }

  public boolean exchanges() {
    String compression = spec.getCompression();
    // With no link, auto has nothing to choose.
    return inCluster() || !(compression.isEmpty() || "auto".equals(compression));
  }

  public boolean measuresGradients() {
    return spec.getClipGlobalNorm() > 0
        || spec.getCheckFinite()
        || spec.getSkipNonFinite()
        || spec.getScalesLoss()
        || exchanges();
  }

  public boolean saves() {
    return checkpointFolder != null;
  }

  /** Gathers among the workers of a native run or, given 0, in a job of its own. */
  public Gathered gather(long run, String purpose, byte[] payload) {
    return Native.parse(
        Gathered.parser(), Native.gather(run, spec.toByteArray(), Native.utf8(purpose), payload));
  }
}
