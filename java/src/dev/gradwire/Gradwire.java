package dev.gradwire;

import ai.djl.nn.Block;
import ai.djl.training.Trainer;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.optimizer.Optimizer;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Puts Gradwire's native parameter server into a DJL {@code Trainer}.
 *
 * <pre>{@code
 * config.addTrainingListeners(Gradwire.listener());
 * }</pre>
 *
 * <p>One instance can serve several trainers, in turn or at once. It need not be closed: what it
 * holds for a trainer is freed when the model closes. Safe for concurrent use.
 */
public final class Gradwire extends TrainingListenerAdapter implements AutoCloseable {
  private static final Logger logger = LoggerFactory.getLogger(Gradwire.class);

  private final boolean optional;
  private final Set<BlockOptimizer> open = ConcurrentHashMap.newKeySet();
  private volatile BlockOptimizer latest;
  private boolean closed;

  private Gradwire(boolean optional) {
    this.optional = optional;
  }

  /**
   * Returns a listener with no options. Where Gradwire cannot run, as on another platform or
   * engine, it logs why and leaves DJL's own parameter server in place.
   *
   * @return a new listener
   */
  public static Gradwire listener() {
    return new Gradwire(true);
  }

  /**
   * Returns a builder. What it builds throws where Gradwire cannot run.
   *
   * @return a new builder
   */
  public static Builder builder() {
    return new Builder();
  }

  /**
   * Replaces the trainer's parameter server. DJL calls this; a repeat does nothing.
   *
   * @param trainer the trainer that is being constructed
   */
  @Override
  public void onTrainingBegin(Trainer trainer) {
    if (TrainerStore.isInstalled(trainer)) {
      return;
    }
    try {
      NativeLoader.load(trainer.getManager().getEngine());
    } catch (GradwireException e) {
      if (!optional) {
        throw e;
      }
      logger.warn("{} Training goes on with DJL's own parameter server.", e.getMessage());
      return;
    }
    Placement placement = new Placement(List.of(trainer.getDevices()), trainer.getManager());
    TrainerStore.install(
        trainer, open(trainer.getModel().getBlock(), TrainerStore.optimizerOf(trainer), placement));
  }

  /**
   * Returns an optimizer for a program that has no {@code Trainer}.
   *
   * @param block the block whose parameters train, each where its array is
   * @param optimizer one of DJL's optimizers, or a subclass, which works but is not accelerated
   * @return an object whose {@code step()} updates the block
   * @throws GradwireException if Gradwire cannot run here, or a setting is out of range
   */
  public BlockOptimizer newOptimizer(Block block, Optimizer optimizer) {
    NativeLoader.load();
    return open(block, optimizer, Placement.IN_PLACE);
  }

  /**
   * Returns the number of steps applied by the trainer or optimizer that began last.
   *
   * @return the number of steps, or 0 if none has begun
   */
  public long getStep() {
    BlockOptimizer optimizer = latest;
    return optimizer == null ? 0 : optimizer.getStep();
  }

  /** Waits for steps in progress, and makes later ones throw. May be called again. */
  @Override
  public void close() {
    synchronized (this) {
      closed = true;
    }
    open.forEach(BlockOptimizer::close);
  }

  private synchronized BlockOptimizer open(Block block, Optimizer optimizer, Placement placement) {
    Objects.requireNonNull(block, "block");
    Objects.requireNonNull(optimizer, "optimizer");
    if (closed) {
      throw new IllegalStateException("this Gradwire has been closed");
    }
    BlockOptimizer opened = new BlockOptimizer(block, optimizer, placement, open::remove);
    open.add(opened);
    latest = opened;
    return opened;
  }

  /** Builds a {@link Gradwire}. */
  public static final class Builder {
    private Builder() {}

    /**
     * Loads the native library and returns the listener.
     *
     * @return a new listener
     * @throws GradwireException if Gradwire cannot run here, saying what was found and what is
     *     needed
     */
    public Gradwire build() {
      NativeLoader.load();
      return new Gradwire(false);
    }
  }
}
