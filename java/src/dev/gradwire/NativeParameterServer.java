package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.ParameterServer;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.proto.RunSpec;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;

/**
 * A native replacement for DJL's {@code LocalParameterServer}.
 *
 * <p>An update sums the gradients, applies the optimizer once, writes the same weights to every
 * replica and zeroes the replicas' own gradients, all before it returns. One that is refused
 * changes nothing. A {@code Trainer} cannot be given a server; use {@link Gradwire#listener()}
 * there.
 *
 * <p>Safe for concurrent use. The optimizer's state is freed by {@link #close()}, or else when the
 * server is collected.
 */
public final class NativeParameterServer implements ParameterServer {
  private final Updater updater;
  private final NativeRun run;

  /** Null for no compression. */
  private final Compression compression;

  /** With compression each parameter has a run of its own, since DJL marks no step's end. */
  private final Map<String, NativeRun> compressedRuns = new HashMap<>();

  private final Map<String, ByteCounts> bytes = new HashMap<>();
  private Update current;
  private boolean closed;

  /**
   * Constructs a server.
   *
   * @param optimizer one of DJL's optimizers, or a subclass, which works but is not accelerated
   * @throws GradwireException if Gradwire cannot run on this platform or LibTorch, or a setting of
   *     the optimizer is out of range
   */
  public NativeParameterServer(Optimizer optimizer) {
    this(optimizer, Optional.empty());
  }

  /**
   * Constructs a server whose updates go through codecs, as they would in a cluster of one worker.
   * Rules by name see the parameters' keys. It makes no last exchange, and so does not average.
   *
   * @param optimizer one of DJL's own optimizers
   * @param compression what to send
   */
  public NativeParameterServer(Optimizer optimizer, Compression compression) {
    this(optimizer, Optional.of(compression));
  }

  private NativeParameterServer(Optimizer optimizer, Optional<Compression> compression) {
    Objects.requireNonNull(optimizer, "optimizer");
    NativeLoader.load();
    this.compression = compression.orElse(null);
    if (compression.isPresent()) {
      OptimizerSettings.require(optimizer, "Compression needs");
      Native.checkRunSpec(compressedSpec(0).toByteArray());
    }
    updater = Updater.of(optimizer);
    run = new NativeRun(updater.worker(), RunSpec.getDefaultInstance(), Buffers.NONE, null);
  }

  /**
   * Returns the bytes that the updates would have sent and received.
   *
   * @return the counts, which are 0 with no compression
   */
  public synchronized ByteCounts getBytes() {
    return bytes.values().stream().reduce(ByteCounts.NONE, ByteCounts::plus);
  }

  /**
   * Checks its arguments. A parameter's state is made by its first update, so that a frozen one has
   * none, and this call is optional.
   *
   * @param parameterId the key of the parameter
   * @param value its replicas
   */
  @Override
  public synchronized void init(String parameterId, NDArray[] value) {
    checkOpen(parameterId);
    Handles.of(parameterId, checkNotEmpty(parameterId, value, "value"));
  }

  /**
   * Updates a parameter by the gradients that its replicas hold. A missing one counts as zeros.
   *
   * @param parameterId the key of the parameter
   * @param params its replicas, of which the first is its value
   * @throws GradwireException if the arrays are not floating, or differ in shape or type
   * @throws IllegalStateException if the server or an array is closed, or the parameter collects no
   *     gradient
   */
  @Override
  public synchronized void update(String parameterId, NDArray[] params) {
    Update update = newUpdate(parameterId, Update.OWN_GRADIENTS, params);
    Update.checkCollectsGradients(parameterId, params[0]);
    apply(update);
  }

  /**
   * Updates a parameter by the sum of the given gradients.
   *
   * @param parameterId the key of the parameter
   * @param grads the gradients, which stay as they are unless they are the replicas' own
   * @param params its replicas, of which the first is its value
   * @throws GradwireException if the arrays are not floating, or differ in shape
   * @throws IllegalStateException if the server or an array is closed
   */
  @Override
  public synchronized void update(String parameterId, NDArray[] grads, NDArray[] params) {
    apply(newUpdate(parameterId, checkNotEmpty(parameterId, grads, "grads"), params));
  }

  /** Waits for an update in progress, and frees the optimizer's state. May be called again. */
  @Override
  public synchronized void close() {
    closed = true;
    run.close();
    compressedRuns.values().forEach(NativeRun::close);
    updater.worker().close();
  }

  private void apply(Update update) {
    if (compression == null) {
      updater.apply(run, List.of(update));
      return;
    }
    NativeRun own =
        compressedRuns.computeIfAbsent(
            update.id,
            id ->
                new NativeRun(
                    updater.worker(),
                    compressedSpec(compressedRuns.size()),
                    Buffers.NONE,
                    this::currentModel));
    current = update;
    try {
      updater.apply(own, List.of(update));
    } finally {
      current = null;
    }
    bytes.put(update.id, new ByteCounts(own.takeReport().getTraffic()));
  }

  private RunSpec compressedSpec(long seed) {
    return RunSpec.newBuilder().setCompression(compression.toString()).setSeed(seed).build();
  }

  private ModelWords currentModel() {
    ModelWords model = new ModelWords();
    model.addParameter(current.name, current, false, updater.worker());
    return model;
  }

  private Update newUpdate(String parameterId, NDArray[] grads, NDArray[] params) {
    checkOpen(parameterId);
    return new Update(
        parameterId, parameterId, checkNotEmpty(parameterId, params, "params"), grads);
  }

  private void checkOpen(String parameterId) {
    Objects.requireNonNull(parameterId, "parameterId");
    if (closed) {
      throw new IllegalStateException("this NativeParameterServer has been closed");
    }
  }

  private static NDArray[] checkNotEmpty(String parameterId, NDArray[] arrays, String argument) {
    if (Objects.requireNonNull(arrays, argument).length == 0) {
      throw new IllegalArgumentException(Handles.about(parameterId, argument + " is empty"));
    }
    return arrays;
  }
}
