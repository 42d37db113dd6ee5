package dev.gradwire;

import dev.gradwire.proto.Gathered;
import dev.gradwire.proto.RunSpec;
import java.nio.file.Path;
import java.time.Duration;

/** What a {@link Gradwire.Builder} was told. Nothing changes it once it has been built. */
final class Options implements Cloneable {
  /** 0 for no clipping. */
  float clipGlobalNorm;

  boolean checkFinite = true;
  boolean skipNonFinite;
  boolean releaseGradients;

  /** Null for no checkpoints. */
  Path checkpointFolder;

  int checkpointEverySteps;
  int keepCheckpoints = 3;
  boolean allowOptimizerChange;
  boolean resumeLaterTrainers;
  boolean allowDataChange;
  boolean ownDataPosition;
  long seed;

  /** Null for the defaults. */
  Duration timeout;

  /** Null for none. */
  Compression compression;

  Cluster cluster = Cluster.ALONE;

  /** Returns the longest wait for a checkpoint. */
  Duration timeout() {
    return timeout == null ? Duration.ofMinutes(10) : timeout;
  }

  boolean inCluster() {
    return !cluster.isAlone();
  }

  boolean exchanges() {
    return compression != null || inCluster();
  }

  boolean measuresGradients() {
    return clipGlobalNorm > 0 || checkFinite || skipNonFinite || exchanges();
  }

  boolean saves() {
    return checkpointFolder != null;
  }

  RunSpec toSpec() {
    RunSpec.Builder spec =
        RunSpec.newBuilder()
            .setCheckFinite(checkFinite)
            .setSkipNonFinite(skipNonFinite)
            .setReleaseGradients(releaseGradients)
            .setKeepCheckpoints(keepCheckpoints)
            .setAllowOptimizerChange(allowOptimizerChange)
            .setTimeoutMillis(timeout().toMillis())
            .setCheckpointEverySteps(checkpointEverySteps)
            .setSeed(seed)
            .setCluster(cluster.spec());
    if (timeout != null) {
      spec.getClusterBuilder().setTimeoutMillis(timeout.toMillis());
    }
    if (compression != null) {
      spec.setCompression(compression.toString());
    }
    if (clipGlobalNorm > 0) {
      spec.setClipGlobalNorm(clipGlobalNorm);
    }
    if (saves()) {
      spec.setCheckpointFolder(checkpointFolder.toString());
    }
    return spec.build();
  }

  /** Gathers among the workers of a native run or, given 0, in a job of its own. */
  Gathered gather(long run, String purpose, byte[] payload) {
    return Native.parse(
        Gathered.parser(),
        Native.gather(run, toSpec().toByteArray(), Native.utf8(purpose), payload));
  }

  Options copy() {
    try {
      return (Options) clone();
    } catch (CloneNotSupportedException e) {
      throw new AssertionError(e);
    }
  }
}
