package dev.gradwire;

import ai.djl.Model;
import ai.djl.ndarray.types.Shape;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.internal.jni.TensorFiles;
import dev.gradwire.internal.model.WeightLoader;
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

  private Checkpoints(Path path, boolean best, boolean ema, String prefix) {
    this.path = Objects.requireNonNull(path, "path");
    this.best = best;
    this.ema = ema;
    this.prefix = Objects.requireNonNull(prefix, "prefix");
  }

  /**
   * Names the checkpoints. It reads nothing yet.
   *
   * @param path a run's folder, whose newest good checkpoint is used, or a single checkpoint
   * @return the checkpoints there
   */
  public static Checkpoints in(Path path) {
    return new Checkpoints(path, false, false, "");
  }

  /**
   * Uses the one that {@link Gradwire#keepIfBest} has kept, and not the newest.
   *
   * @return a new object
   */
  public Checkpoints withBest() {
    return new Checkpoints(path, true, ema, prefix);
  }

  /**
   * Uses the moving averages of the weights, which the run must have kept.
   *
   * @return a new object
   */
  public Checkpoints withEma() {
    return new Checkpoints(path, best, true, prefix);
  }

  /**
   * Uses only the weights whose names start so, and leaves that start out.
   *
   * @param start such as {@code generator_}, for one block among several
   * @return a new object
   */
  public Checkpoints withPrefix(String start) {
    return new Checkpoints(path, best, ema, start);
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
    WeightLoader.load(source(), ema, prefix, model.getBlock());
  }

  /**
   * Atomically writes the weights and buffers as safetensors. Those of a TorchScript module have
   * its own names, so that Hugging Face's loaders read them.
   *
   * @param file such as {@code model.safetensors}
   */
  public void export(Path file) {
    NativeLoader.load();
    Native.exportWeights(source(), ema, Native.utf8(prefix), Native.utf8(file));
  }

  /**
   * Lists the steps that {@link #goBack} can go to.
   *
   * @return the newest first, and last the best one's
   */
  public List<Long> getSteps() {
    NativeLoader.load();
    return Native.parse(StepList.parser(), Native.checkpointSteps(Native.utf8(path)))
        .getStepsList();
  }

  /**
   * Has the run resume from an older checkpoint, by making a copy of that the newest. It removes
   * nothing. Call it once, while the run is not open, and not at each start.
   *
   * @param step one of {@link #getSteps}
   */
  public void goBack(long step) {
    NativeLoader.load();
    Native.goBack(Native.utf8(path), step);
  }

  private byte[] source() {
    return Native.utf8(best ? path.resolve("best") : path);
  }
}
