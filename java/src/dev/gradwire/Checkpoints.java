package dev.gradwire;

import ai.djl.Model;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.internal.jni.TensorFiles;
import dev.gradwire.internal.model.WeightLoader;
import dev.gradwire.proto.ClusterSpec;
import dev.gradwire.proto.StepList;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;

/**
 * A run's checkpoints, for use outside the run. A failure is a {@link GradwireException} that names
 * its cause. Immutable.
 *
 * <pre>{@code
 * Checkpoints.in(folder).withBest().load(model, inputShape);
 * }</pre>
 */
public final class Checkpoints {
  private final Path path;
  private final boolean best;
  private final boolean ema;
  private final String prefix;

  /** Null for the environment's. */
  private final Cluster cluster;

  private Checkpoints(Path path, Cluster cluster, boolean best, boolean ema, String prefix) {
    this.path = Objects.requireNonNull(path, "path");
    this.cluster = cluster;
    this.best = best;
    this.ema = ema;
    this.prefix = Objects.requireNonNull(prefix, "prefix");
  }

  /**
   * Names the checkpoints. It reads nothing yet. They are on the file server that {@code
   * GRADWIRE_FILES} names, or else on this machine.
   *
   * @param path a run's folder, whose newest good checkpoint is used, or a single checkpoint
   * @return the checkpoints there
   */
  public static Checkpoints in(Path path) {
    return new Checkpoints(path, null, false, false, "");
  }

  /**
   * Names checkpoints that are where a cluster keeps its own, whatever the environment says.
   *
   * @param path as for {@link #in(Path)}
   * @param cluster one with a {@linkplain Cluster.Builder#optFileServer file server}, or with none
   *     for this machine's files
   * @return the checkpoints there
   */
  public static Checkpoints in(Path path, Cluster cluster) {
    return new Checkpoints(path, Objects.requireNonNull(cluster, "cluster"), false, false, "");
  }

  /**
   * Uses the one that {@link Gradwire#keepIfBest} has kept, and not the newest.
   *
   * @return a new object
   */
  public Checkpoints withBest() {
    return new Checkpoints(path, cluster, true, ema, prefix);
  }

  /**
   * Uses the moving averages of the weights, which the run must have kept.
   *
   * @return a new object
   */
  public Checkpoints withEma() {
    return new Checkpoints(path, cluster, best, true, prefix);
  }

  /**
   * Uses only the weights whose names start so, and leaves that start out.
   *
   * @param start such as {@code generator_}, for one block among several
   * @return a new object
   */
  public Checkpoints withPrefix(String start) {
    return new Checkpoints(path, cluster, best, ema, start);
  }

  /**
   * Gives a model the weights and buffers. If one is missing or has another shape, none changes.
   *
   * @param model a model that has its block, and no open trainer
   * @param inputShapes as for {@code Trainer.initialize}. They are needed only if the block has
   *     parameters that are not initialized
   */
  public void load(Model model, Shape... inputShapes) {
    Objects.requireNonNull(model.getBlock(), "the model has no block yet");
    TensorFiles.prepare(model.getNDManager());
    WeightLoader.initialize(model, inputShapes);
    ClusterSpec files = files();
    WeightLoader.load(files.toByteArray(), source(files), ema, prefix, model.getBlock());
  }

  /**
   * Atomically writes the weights and buffers as safetensors. Those of a TorchScript module have
   * its own names, so that Hugging Face's loaders read them.
   *
   * @param file on this machine, such as {@code model.safetensors}
   */
  public void export(Path file) {
    ClusterSpec files = files();
    Native.exportWeights(
        files.toByteArray(), source(files), ema, Native.utf8(prefix), Native.utf8(file));
  }

  /**
   * Lists the steps that {@link #goBack} can go to.
   *
   * @return the newest first, and last the best one's
   */
  public List<Long> getSteps() {
    ClusterSpec files = files();
    return Native.parse(
            StepList.parser(),
            Native.checkpointSteps(files.toByteArray(), Native.utf8(Cluster.nameOf(path, files))))
        .getStepsList();
  }

  /**
   * Has the run resume from an older checkpoint, by making a copy of that the newest. It removes
   * nothing. Call it once, while the run is not open, and not at each start.
   *
   * @param step one of {@link #getSteps}
   */
  public void goBack(long step) {
    ClusterSpec files = files();
    Native.goBack(files.toByteArray(), Native.utf8(Cluster.nameOf(path, files)), step);
  }

  private ClusterSpec files() {
    NativeLoader.load();
    return cluster == null
        ? Native.parse(ClusterSpec.parser(), Native.fileServerFromEnvironment())
        : cluster.spec;
  }

  private byte[] source(ClusterSpec files) {
    return Native.utf8(Cluster.nameOf(best ? path.resolve("best") : path, files));
  }
}
