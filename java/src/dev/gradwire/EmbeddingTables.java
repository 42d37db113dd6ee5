package dev.gradwire;

import ai.djl.MalformedModelException;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Parameter;
import ai.djl.training.ParameterStore;
import ai.djl.training.initializer.Initializer;
import ai.djl.util.PairList;
import dev.gradwire.internal.jni.Handles;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.internal.jni.TableStreams;
import dev.gradwire.proto.LookupSpec;
import dev.gradwire.proto.TableSpec;
import dev.gradwire.proto.TableState;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;

/**
 * Embedding tables with any 64-bit ids and no vocabulary. Only Gradwire can train them, and a step
 * costs only the rows that it touches. In a cluster the rows are on the shards alone.
 *
 * <p>The inputs are, for each table that was added, its ids and then any offsets and weights of its
 * {@link Bag}. The outputs are its rows, as float32. Each table is a parameter under its own name.
 * A failure is a {@link GradwireException} that names the table.
 *
 * <pre>{@code
 * EmbeddingTables.builder().add(Table.of("user", 32)).add(Table.of("tag", 32), Bag.mean()).build()
 * }</pre>
 */
public final class EmbeddingTables extends AbstractBlock {
  private static final byte VERSION = 1;

  private final List<TableSpec> tables;
  private final LookupSpec lookup;
  private final byte[] lookupBytes;
  private final int inputCount;

  private EmbeddingTables(Builder builder) {
    super(VERSION);
    tables = List.copyOf(builder.tables);
    lookup = builder.lookup.build();
    lookupBytes = lookup.toByteArray();
    inputCount = lookup.getFeaturesList().stream().mapToInt(EmbeddingTables::inputsOf).sum();
    for (TableSpec table : tables) {
      Native.checkTable(table.toByteArray());
      addParameter(
          Parameter.builder()
              .setName(table.getName())
              .setType(Parameter.Type.WEIGHT)
              .optShape(new Shape(0, table.getWidth()))
              .build());
    }
  }

  /**
   * Returns a builder.
   *
   * @return a new builder
   */
  public static Builder builder() {
    return new Builder();
  }

  /**
   * In a cluster, has the next step bring along the rows of the batch after it, as that step leaves
   * them. That saves a call to the shards, and changes no result.
   *
   * @param inputs what this block will be given after the next step
   */
  public void prefetch(NDList inputs) {
    Native.prefetch(lookupBytes, handlesOf(anchors()), inputsOf(inputs));
    Reference.reachabilityFence(inputs);
  }

  /**
   * Tells how a table stands.
   *
   * @param table its name
   * @return its counts now
   */
  public TableStats getStats(String table) {
    return new TableStats(Native.parse(TableState.parser(), Native.tableStats(anchorOf(table))));
  }

  /**
   * Gives ids rows with these values, as from an earlier model. In a cluster, do so on worker 0,
   * after the block's {@code initialize} and before the trainer's.
   *
   * @param table its name
   * @param ids a vector of integers
   * @param values a row for each
   */
  public void put(String table, NDArray ids, NDArray values) {
    Native.putRows(anchorOf(table), Handles.of(table, ids), Handles.of(table, values));
    Reference.reachabilityFence(ids);
    Reference.reachabilityFence(values);
  }

  /**
   * Atomically writes a table as safetensors, with the tensors {@code ids} and {@code weights}. It
   * holds only a few MiB of them at a time.
   *
   * @param table its name
   * @param file such as {@code user.safetensors}
   */
  public void export(String table, Path file) {
    Native.exportTable(anchorOf(table), Native.utf8(file));
  }

  @Override
  public void initialize(NDManager manager, DataType dataType, Shape... inputShapes) {
    checkCount(inputShapes.length);
    beforeInitialize(inputShapes);
    makeTables(manager);
  }

  @Override
  public Shape[] getOutputShapes(Shape[] inputShapes) {
    checkCount(inputShapes.length);
    List<Shape> shapes = new ArrayList<>();
    int next = 0;
    for (LookupSpec.Feature each : lookup.getFeaturesList()) {
      Shape rows = inputShapes[each.getHasOffsets() ? next + 1 : next];
      if (each.getPooling() != 0 && !each.getHasOffsets()) {
        rows = rows.slice(0, rows.dimension() - 1);
      }
      long before = lookup.getConcatenates() && next > 0 ? shapes.remove(0).tail() : 0;
      shapes.add(rows.add(before + tables.get(each.getTable()).getWidth()));
      next += inputsOf(each);
    }
    return shapes.toArray(new Shape[0]);
  }

  @Override
  protected NDList forwardInternal(
      ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
    long[] given = inputsOf(inputs);
    List<NDArray> replicas = new ArrayList<>();
    for (Parameter each : parameters.values()) {
      replicas.add(store.getValue(each, inputs.head().getDevice(), training));
    }
    long[] rows =
        Native.lookUp(lookupBytes, handlesOf(anchors()), handlesOf(replicas), given, training);
    Reference.reachabilityFence(inputs);
    return Handles.wrap(inputs.head().getManager(), rows);
  }

  @Override
  public void saveParameters(DataOutputStream out) throws IOException {
    List<NDArray> anchors = anchors();
    out.write(version);
    saveMetadata(out);
    out.writeInt(tables.size());
    TableStreams.write(anchors, out);
  }

  @Override
  public void loadParameters(NDManager manager, DataInputStream in)
      throws IOException, MalformedModelException {
    loadMetadata(in.readByte(), in);
    int count = in.readInt();
    if (count != tables.size()) {
      throw new MalformedModelException(
          "the file has " + count + " tables for a block that has " + tables.size());
    }
    makeTables(manager);
    try {
      TableStreams.read(anchors(), in);
    } catch (GradwireException e) {
      throw new MalformedModelException(e.getMessage(), e);
    }
  }

  /** A table lives as long as its parameter's array, which has no elements. */
  private void makeTables(NDManager manager) {
    for (TableSpec table : tables) {
      Parameter anchor = parameters.get(table.getName());
      anchor.setInitializer(Initializer.ZEROS);
      anchor.initialize(manager, DataType.FLOAT32);
      Native.newTable(anchorOf(table.getName()), table.toByteArray());
    }
  }

  private List<NDArray> anchors() {
    return parameters.values().stream().map(Parameter::getArray).collect(Collectors.toList());
  }

  private long anchorOf(String table) {
    if (!parameters.containsKey(table)) {
      throw new IllegalArgumentException(
          "no table is named \"" + table + "\". This block has " + parameters.keySet());
    }
    return Handles.of(table, parameters.get(table).getArray());
  }

  private long[] inputsOf(NDList inputs) {
    checkCount(inputs.size());
    return handlesOf(inputs);
  }

  private static int inputsOf(LookupSpec.Feature feature) {
    return 1 + (feature.getHasOffsets() ? 1 : 0) + (feature.getHasWeights() ? 1 : 0);
  }

  private void checkCount(int inputs) {
    if (inputs != inputCount) {
      throw new IllegalArgumentException(
          "the tables " + parameters.keySet() + " take " + inputCount + " inputs, not " + inputs);
    }
  }

  private static long[] handlesOf(List<NDArray> arrays) {
    return Handles.of("tables", arrays.toArray(new NDArray[0]));
  }

  /** Builds an {@link EmbeddingTables}. Not safe for concurrent use. */
  public static final class Builder {
    private final List<TableSpec> tables = new ArrayList<>();
    private final LookupSpec.Builder lookup = LookupSpec.newBuilder();

    private Builder() {}

    /**
     * Adds an input of ids, each of which gets its row. Inputs that are given the same table share
     * its rows.
     *
     * @param table its settings
     * @return this builder
     */
    public Builder add(Table table) {
      return add(table.spec, LookupSpec.Feature.getDefaultInstance());
    }

    /**
     * Adds an input of bags, each of which gets one row.
     *
     * @param table its settings
     * @param bag how they are given and pooled
     * @return this builder
     */
    public Builder add(Table table, Bag bag) {
      return add(table.spec, bag.spec);
    }

    private Builder add(TableSpec table, LookupSpec.Feature feature) {
      if (!tables.contains(table)) {
        if (tables.stream().anyMatch(each -> each.getName().equals(table.getName()))) {
          throw new IllegalArgumentException(
              "two tables with different settings are named \"" + table.getName() + '"');
        }
        tables.add(table);
      }
      lookup.addFeatures(feature.toBuilder().setTable(tables.indexOf(table)));
      return this;
    }

    /**
     * Gives one output, with all the rows side by side, as a layer that follows takes them.
     *
     * @param concatenate whether to; false by default
     * @return this builder
     */
    public Builder optConcatenate(boolean concatenate) {
      lookup.setConcatenates(concatenate);
      return this;
    }

    /**
     * Returns the block.
     *
     * @return a new block
     * @throws GradwireException if a table's setting is out of range
     */
    public EmbeddingTables build() {
      if (tables.isEmpty()) {
        throw new IllegalStateException("add at least one table");
      }
      NativeLoader.load();
      return new EmbeddingTables(this);
    }
  }
}
