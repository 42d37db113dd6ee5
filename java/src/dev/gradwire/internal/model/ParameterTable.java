package dev.gradwire.internal.model;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.pytorch.engine.PtSymbolBlock;
import ai.djl.util.Pair;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.djl.BlockFields;
import dev.gradwire.internal.djl.CloseWatch;
import dev.gradwire.internal.jni.Buffers;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.ModelWords;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeWorker;
import dev.gradwire.internal.jni.TorchScriptModule;
import dev.gradwire.internal.jni.Update;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/**
 * The parameters that train, with their names and replicas.
 *
 * <p>They come from the block, since a TorchScript module and a program with a store of its own
 * never ask the trainer for them; and from {@link #value}, since a block can grow, or use a
 * parameter that it does not list.
 */
public final class ParameterTable {
  /** How a checkpoint's names for such parameters begin; see cc/worker/late_parameters.h. */
  private static final String UNLISTED = "unlisted:";

  public final SparseLookups lookups = new SparseLookups();

  private final Block block;
  private final Placement placement;
  private final Object stepLock;
  private final CloseWatch watch;
  private final Consumer<Update> onLoaded;
  private final Map<Parameter, Row> rows = new ConcurrentHashMap<>();
  private final List<Row> named = new ArrayList<>();
  private final List<Row> unnamed = new ArrayList<>();
  private final List<Update> updates = new ArrayList<>();
  private final Buffers buffers = new Buffers();
  private final Map<String, List<Row>> unlisted = new HashMap<>();

  /** Null unless checkpoints hold the parameters that the block does not list. */
  private BiConsumer<String, Row> onUnlisted;

  private boolean scanned;
  private boolean askedSinceStep;

  /** {@code onLoaded} is given each buffer whose array has been replaced. */
  public ParameterTable(
      Block block,
      Placement placement,
      Object stepLock,
      CloseWatch watch,
      Consumer<Update> onLoaded) {
    this.onLoaded = onLoaded;
    this.watch = watch;
    this.block = block;
    this.placement = placement;
    this.stepLock = stepLock;
  }

  /** Returns the parameter's array on a device. After the first call it waits for no step. */
  public NDArray value(Parameter parameter, Device device) {
    askedSinceStep = true;
    Row row = rows.get(parameter);
    Replicas replicas = row == null ? null : row.replicas;
    if (replicas == null || replicas.source != parameter.getArray()) {
      synchronized (stepLock) {
        row = row(parameter);
        replicas = row.refresh();
        if (onUnlisted != null && row.name == null) {
          noteIfUnlisted(row);
        }
      }
    }
    return lookups.toLookUpIn(
        parameter, row.name == null ? parameter.getName() : row.name, replicas.on(device));
  }

  /** Has the embeddings that have these parameters make sparse gradients. */
  public void lookUpSparsely(Set<Parameter> parameters) {
    // Only a trainer shows its forward passes, and when its model is saved.
    if (!parameters.isEmpty() && placement != Placement.IN_PLACE) {
      lookups.add(block, parameters);
      lookups.turn(true);
    }
  }

  /**
   * From now on, has {@link #model} describe the parameters that the block uses but does not list.
   * {@code restore} is given each as it first shows itself.
   */
  public void followUnlisted(NativeWorker worker, Consumer<ModelWords> restore) {
    onUnlisted =
        (name, row) -> {
          ModelWords one = new ModelWords();
          one.addParameter(name, row.open(), row.isBuffer(), worker);
          restore.accept(one);
        };
  }

  /** Its own name and its shape are all that is the same in the next run. */
  private void noteIfUnlisted(Row row) {
    scan();
    if (block.getParameters().values().contains(row.parameter)) {
      return;
    }
    String name = UNLISTED + row.parameter.getName() + row.parameter.getArray().getShape();
    List<Row> alike = unlisted.computeIfAbsent(name, key -> new ArrayList<>());
    alike.add(row);
    if (alike.size() == 1) {
      onUnlisted.accept(name, row);
    }
  }

  /** Returns what is trainable now, valid while the caller holds the step lock. */
  public List<Update> trainable() {
    // A forward pass that never asks for a parameter cannot tell us that the block has grown.
    if (!scanned || !askedSinceStep || !unnamed.isEmpty()) {
      scan();
    }
    askedSinceStep = false;
    unlisted.values().forEach(ParameterTable::checkCanBeSaved);
    updates.clear();
    for (Row row : named) {
      if (row.parameter.requiresGradient() && row.hasHadArray()) {
        updates.add(row.open());
        Update.checkCollectsGradients(row.name, row.replicas.source);
      }
    }
    return updates;
  }

  private static void checkCanBeSaved(List<Row> alike) {
    if (alike.size() > 1 && alike.stream().anyMatch(each -> each.parameter.requiresGradient())) {
      throw new GradwireException(
          Handles.about(
              alike.get(0).name,
              "the block uses several of this name and shape without listing them, so a checkpoint"
                  + " could not tell them apart. Add them with addParameter or addChildBlock, or"
                  + " freeze them."));
    }
  }

  public boolean isInitialized() {
    return block.getParameters().values().stream().allMatch(Parameter::isInitialized);
  }

  /** Returns the manager that owns the block's arrays, if it has any. */
  public Optional<NDManager> manager() {
    return block.getParameters().values().stream()
        .filter(Parameter::isInitialized)
        .map(each -> each.getArray().getManager())
        .findFirst();
  }

  public boolean hasModules() {
    return !modulesOf(block).isEmpty();
  }

  /** Has each TorchScript module compute its first passes as it does all the others. */
  public void keepGraphs() {
    for (TorchScriptModule module : modulesOf(block)) {
      checkOpen(module);
      Native.keepGraph(module.block.getHandle());
    }
  }

  /** Returns what a forward pass changes, as of the last {@link #trainable} or {@link #scan}. */
  public Buffers buffers() {
    buffers.arrays.clear();
    for (Row row : named) {
      if (row.isBuffer() && row.parameter.isInitialized()) {
        buffers.arrays.add(row.open());
      }
    }
    buffers.modules.forEach(this::checkOpen);
    return buffers;
  }

  /** Describes all that a checkpoint holds, by the names that the block has for it now. */
  public ModelWords model(NativeWorker worker) {
    scan();
    ModelWords model = new ModelWords();
    Set<Parameter> seen = new HashSet<>();
    for (Pair<String, Parameter> each : block.getParameters()) {
      Row row = row(each.getValue());
      if (row.hasHadArray() && seen.add(row.parameter)) {
        model.addParameter(each.getKey(), row.open(), row.isBuffer(), worker);
      }
    }
    unlisted.forEach(
        (name, alike) -> {
          Row row = alike.get(0);
          if (alike.size() == 1 && row.parameter.isInitialized() && seen.add(row.parameter)) {
            model.addParameter(name, row.open(), row.isBuffer(), worker);
          }
        });
    for (TorchScriptModule module : buffers.modules) {
      checkOpen(module);
      model.addModule(module);
    }
    return model;
  }

  /** Returns all that may train, in the block's order and after any that it does not list. */
  public Map<Parameter, Update> inOrder() {
    scan();
    Set<Row> ordered = new LinkedHashSet<>(named);
    for (Parameter each : new LinkedHashSet<>(block.getParameters().values())) {
      ordered.remove(row(each));
      ordered.add(row(each));
    }
    Map<Parameter, Update> all = new LinkedHashMap<>();
    for (Row row : ordered) {
      // One of the type OTHER is a buffer only while it is frozen.
      boolean mayTrain = !row.isBuffer() || row.parameter.getType() == Parameter.Type.OTHER;
      if (row.parameter.isInitialized() && (mayTrain || row.parameter.requiresGradient())) {
        all.put(row.parameter, row.open());
      }
    }
    return all;
  }

  /** Gives {@code action} each parameter that the last scan found, with its name. */
  void forEach(BiConsumer<String, Parameter> action) {
    for (Row row : named) {
      action.accept(row.name, row.parameter);
    }
  }

  /** See {@link Replicas#writeBack}. */
  public void writeBack() {
    synchronized (stepLock) {
      for (Row row : rows.values()) {
        if (row.replicas != null) {
          row.replicas.writeBack();
        }
      }
    }
  }

  private Row row(Parameter parameter) {
    return rows.computeIfAbsent(
        parameter,
        key -> {
          Row row = new Row(key);
          unnamed.add(row);
          return row;
        });
  }

  public void scan() {
    for (Pair<String, Parameter> each : block.getParameters()) {
      row(each.getValue()).nameOnce(each.getKey());
    }
    for (Row row : unnamed) {
      row.nameOnce(row.parameter.getName());
    }
    unnamed.clear();
    buffers.modules = modulesOf(block);
    scanned = true;
  }

  static List<TorchScriptModule> modulesOf(Block block) {
    return findModules("", block, new ArrayList<>());
  }

  private static List<TorchScriptModule> findModules(
      String prefix, Block block, List<TorchScriptModule> found) {
    if (block instanceof PtSymbolBlock && found.stream().noneMatch(each -> each.block == block)) {
      PtSymbolBlock module = (PtSymbolBlock) block;
      found.add(new TorchScriptModule(prefix, module, BlockFields.managerOf(module)));
    }
    for (Pair<String, Block> child : block.getChildren()) {
      findModules(prefix + child.getKey() + '_', child.getValue(), found);
    }
    return found;
  }

  private void checkOpen(TorchScriptModule module) {
    if (module.manager == null || !watch.holdsOpen(module.manager)) {
      throw new IllegalStateException("a TorchScript model in this block has been closed");
    }
  }

  private final class Row {
    final Parameter parameter;
    volatile Replicas replicas;
    private String name;
    private Update update;

    Row(Parameter parameter) {
      this.parameter = parameter;
    }

    /** A shared parameter has several names, and goes by the first. */
    void nameOnce(String candidate) {
      if (name == null) {
        name = candidate;
        named.add(this);
      }
    }

    /** Follows the parameter to a new array, which loading from a file gives it. */
    Replicas refresh() {
      NDArray array = parameter.getArray();
      if (replicas == null || replicas.source != array) {
        boolean replaced = replicas != null;
        if (replaced) {
          replicas.closeCopies();
          array.setRequiresGradient(parameter.requiresGradient());
        }
        replicas = new Replicas(array, placement, watch);
        update = null;
        if (replaced && name != null && isBuffer()) {
          onLoaded.accept(open());
        }
      }
      return replicas;
    }

    /** One that has lost its array is an error, where one that awaits it is passed over. */
    boolean hasHadArray() {
      return parameter.isInitialized() || replicas != null;
    }

    /** A frozen parameter of DJL's usual types never changes, and may be large. */
    boolean isBuffer() {
      Parameter.Type type = parameter.getType();
      return type == Parameter.Type.RUNNING_MEAN
          || type == Parameter.Type.RUNNING_VAR
          || (type == Parameter.Type.OTHER && !parameter.requiresGradient());
    }

    /** Returns the arrays, which stay open while the step lock is held. */
    Update open() {
      if (!parameter.isInitialized() || parameter.getArray().isReleased() || !refresh().areSafe()) {
        throw new IllegalStateException(Handles.about(name, "its array has been closed"));
      }
      if (update == null) {
        update = new Update(parameter.getId(), name, replicas.arrays, Update.OWN_GRADIENTS);
      }
      return update;
    }
  }
}
