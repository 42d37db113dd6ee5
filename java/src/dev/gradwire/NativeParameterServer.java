package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.ParameterServer;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.internal.djl.OptimizerSettings;
import dev.gradwire.internal.jni.Buffers;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.ModelWords;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.internal.jni.NativeRun;
import dev.gradwire.internal.jni.NativeWorker;
import dev.gradwire.internal.jni.Update;
import dev.gradwire.internal.run.Updater;
import dev.gradwire.proto.RunEvent.Kind;
import dev.gradwire.proto.RunSpec;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;

/**
 * A native replacement for DJL's {@code LocalParameterServer}.
 *
 * <p>An update sums the gradients, applies the optimizer once, writes the same weights to every
 * replica and zeroes the replicas' own gradients, all before it returns. One that is refused
 * changes nothing, except that a gradient which is not finite has those of all parameters zeroed. A
 * {@code Trainer} cannot be given a server; use {@link Gradwire#listener()} there.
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
  private final Map<String, Compressed> compressed = new HashMap<>();

  private final Map<String, NDArray[]> replicas = new HashMap<>();
  private final Set<String> seen = new HashSet<>();
  private boolean rulesChecked;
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
   * Rules by name see the parameters' keys. Training ends with {@link #finish}, or by closing.
   *
   * @param optimizer one of DJL's own optimizers
   * @param compression what to send
   */
  public NativeParameterServer(Optimizer optimizer, Compression compression) {
    this(optimizer, Optional.of(compression));
  }

  private NativeParameterServer(Optimizer optimizer, Optional<Compression> compression) {
    Objects.requireNonNull(optimizer, "optimizer");
    if (OptimizerSettings.followsRules(optimizer)) {
      throw OptimizerSettings.needsModel(optimizer);
    }
    NativeLoader.load();
    this.compression = compression.orElse(null);
    if (compression.isPresent()) {
      OptimizerSettings.require(optimizer, "Compression needs");
      Native.checkRunSpec(compressedSpec(0).toByteArray());
    }
    updater = new Updater(optimizer, new NativeWorker(OptimizerSettings.of(optimizer)));
    RunSpec checked = RunSpec.newBuilder().setSkipNonFinite(true).build();
    run = new NativeRun(updater.worker, checked, Buffers::new, null);
  }

  /**
   * Returns the bytes that the updates would have sent and received.
   *
   * @return the counts, which are 0 with no compression
   */
  public synchronized ByteCounts getBytes() {
    return compressed.values().stream()
        .map(each -> each.bytes)
        .reduce(ByteCounts.NONE, ByteCounts::plus);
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
    replicas.put(parameterId, value.clone());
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

  /**
   * Makes the exact exchange that ends compressed training: every parameter whose arrays are still
   * open gets what the codecs have held back, or else its average. Training may go on after it.
   */
  public synchronized void finish() {
    compressed.values().forEach(Compressed::finish);
  }

  /**
   * Waits for an update in progress, does {@link #finish}, and frees the optimizer's state. May be
   * called again.
   */
  @Override
  public synchronized void close() {
    try {
      finish();
    } finally {
      closed = true;
      run.close();
      compressed.values().forEach(each -> each.own.close());
      updater.worker.close();
    }
  }

  private void apply(Update update) {
    boolean isNew = !seen.contains(update.id);
    if (isNew && updater.findLostMoments(List.of(update)) != null) {
      throw Updater.momentsAreLost(update);
    }
    seen.add(update.id);
    replicas.put(update.id, update.weights.clone());
    if (compression == null
        ? !updater.apply(run, List.of(update), null)
        : !compress(update, isNew)) {
      clearGradients();
      throw new GradwireException(
          Handles.about(
              update.id,
              "its gradient holds a NaN or an infinity, or is too large to square. It was not"
                  + " applied, and every parameter's gradient was cleared, so training can go on"
                  + " with the next batch. Check the data and the learning rate"));
    }
  }

  /** The batch that has spoiled one has most likely spoiled those that were to follow. */
  private void clearGradients() {
    replicas.values().removeIf(arrays -> Arrays.stream(arrays).anyMatch(NDArray::isReleased));
    replicas.forEach(
        (id, arrays) -> Native.broadcastAndClear(Native.utf8(id), Handles.of(id, arrays)));
  }

  private boolean compress(Update update, boolean isNew) {
    // The first key to come again shows that all are known.
    if (!isNew && !rulesChecked) {
      Native.checkRuleNames(Native.utf8(compression.toString()), Native.utf8(seen));
      rulesChecked = true;
    }
    return compressed.computeIfAbsent(update.id, id -> new Compressed()).apply(update);
  }

  private RunSpec compressedSpec(long seed) {
    return RunSpec.newBuilder()
        .setCompression(compression.toString())
        .setSeed(seed)
        .setSkipNonFinite(true)
        .build();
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

  /** One parameter's way through the codecs. */
  private final class Compressed {
    final NativeRun own =
        new NativeRun(updater.worker, compressedSpec(compressed.size()), Buffers::new, this::model);
    ByteCounts bytes = ByteCounts.NONE;

    /** The last update since it finished. */
    private Update last;

    boolean apply(Update update) {
      last = update;
      boolean applied = updater.apply(own, List.of(update), null);
      bytes = new ByteCounts(own.takeReport().getTraffic());
      return applied;
    }

    void finish() {
      try {
        if (last != null && Arrays.stream(last.weights).noneMatch(NDArray::isReleased)) {
          bytes = new ByteCounts(own.tell(NativeRun.event(Kind.FINISH), model()).getTraffic());
        }
      } finally {
        last = null;
      }
    }

    private ModelWords model() {
      ModelWords model = new ModelWords();
      model.addParameter(last.name, last, false, updater.worker);
      return model;
    }
  }
}
