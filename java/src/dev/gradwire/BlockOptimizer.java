package dev.gradwire;

import ai.djl.nn.Block;
import ai.djl.training.optimizer.Optimizer;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;

/**
 * Trains the parameters of a block, for a program that has no {@code Trainer}.
 *
 * <pre>{@code
 * try (BlockOptimizer optimizer = gradwire.newOptimizer(block, Optimizer.adam().build())) {
 *   // For each batch: run forward and backward, and then
 *   optimizer.step();
 * }
 * }</pre>
 *
 * <p>Safe for concurrent use.
 */
public final class BlockOptimizer implements AutoCloseable {
  private final BlockState state;
  private final Optimizer optimizer;
  private final Updater updater;
  private final ParameterTable parameters;
  private final Consumer<BlockOptimizer> onClose;
  private volatile long steps;
  private boolean closed;

  BlockOptimizer(
      Block block, Optimizer optimizer, Placement placement, Consumer<BlockOptimizer> onClose) {
    this.optimizer = optimizer;
    this.onClose = onClose;
    state = BlockState.of(block);
    parameters = new ParameterTable(block, placement, state);
    updater = state.acquire(optimizer);
  }

  /**
   * Updates every parameter that is not frozen, by what its gradient holds now, and zeroes the
   * gradients. A step that is refused changes nothing.
   *
   * @throws GradwireException if a parameter cannot be trained, or a learning rate is not finite
   * @throws IllegalStateException if this or an array is closed, or if this is the first step and
   *     there has been no backward pass
   */
  public void step() {
    synchronized (state) {
      if (closed) {
        throw new IllegalStateException(
            "cannot step: the trainer, its model or Gradwire has been closed");
      }
      List<Update> updates = parameters.trainable();
      if (steps == 0) {
        checkSomeGradientExists(updates);
      }
      updater.apply(updates);
      steps++;
    }
  }

  /**
   * Returns the number of steps that have been applied.
   *
   * @return the number of steps
   */
  public long getStep() {
    return steps;
  }

  /** Waits for a step in progress, and lets go of the optimizer's state. May be called again. */
  @Override
  public void close() {
    synchronized (state) {
      if (closed) {
        return;
      }
      closed = true;
      state.release(optimizer);
    }
    onClose.accept(this);
  }

  BlockState state() {
    return state;
  }

  ParameterTable parameters() {
    return parameters;
  }

  private static void checkSomeGradientExists(List<Update> updates) {
    long[] weights =
        updates.stream()
            .flatMapToLong(update -> Arrays.stream(Handles.of(update.name, update.weights)))
            .toArray();
    if (!Native.anyHasGradient(weights)) {
      throw new IllegalStateException(
          updates.isEmpty()
              ? "there is nothing to train: every parameter is frozen or uninitialized"
              : "no parameter has a gradient: call GradientCollector.backward on the loss before"
                  + " step()");
    }
  }
}
