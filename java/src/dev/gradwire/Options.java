package dev.gradwire;

import dev.gradwire.proto.RunSpec;
import java.nio.file.Path;
import java.time.Duration;

/** What a {@link Gradwire.Builder} was told. Nothing changes it once it has been built. */
final class Options implements Cloneable {
  /** 0 for no clipping. */
  float clipGlobalNorm;

  boolean checkFinite;
  boolean skipNonFinite;

  /** Null for no checkpoints. */
  Path checkpointFolder;

  int checkpointEverySteps;
  int keepCheckpoints = 3;
  boolean allowOptimizerChange;
  boolean resumeLaterTrainers;
  long seed;
  Duration timeout = Duration.ofMinutes(10);

  boolean measuresGradients() {
    return clipGlobalNorm > 0 || checkFinite || skipNonFinite;
  }

  boolean saves() {
    return checkpointFolder != null;
  }

  RunSpec toSpec() {
    RunSpec.Builder spec =
        RunSpec.newBuilder()
            .setCheckFinite(checkFinite)
            .setSkipNonFinite(skipNonFinite)
            .setKeepCheckpoints(keepCheckpoints)
            .setAllowOptimizerChange(allowOptimizerChange)
            .setTimeoutMillis(timeout.toMillis());
    if (clipGlobalNorm > 0) {
      spec.setClipGlobalNorm(clipGlobalNorm);
    }
    if (saves()) {
      spec.setCheckpointFolder(checkpointFolder.toString());
    }
    return spec.build();
  }

  Options copy() {
    try {
      return (Options) clone();
    } catch (CloneNotSupportedException e) {
      throw new AssertionError(e);
    }
  }
}
