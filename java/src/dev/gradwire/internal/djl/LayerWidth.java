package dev.gradwire.internal.djl;

import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.convolutional.Convolution;
import ai.djl.nn.core.Embedding;
import ai.djl.nn.core.Linear;
import ai.djl.nn.recurrent.RecurrentBlock;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.nn.transformer.ScaledDotProductAttentionBlock;
import ai.djl.util.Pair;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntConsumer;

/**
 * The width that one of DJL's layers was built with, which can be changed until it is initialized.
 * Its other sizes follow from its input.
 */
public final class LayerWidth {
  /** The name, in the whole model, of a parameter that has this width. */
  public final String parameter;

  /** The axis of that parameter that has it. */
  public final int axis;

  /** As it was built. */
  public final long width;

  private final Block layer;
  private final IntConsumer setter;

  private LayerWidth(Block layer, String parameter, int axis, long width, IntConsumer setter) {
    this.layer = layer;
    this.parameter = parameter;
    this.axis = axis;
    this.width = width;
    this.setter = setter;
  }

  /** Returns one for each such layer of a model that has no weights yet, in order. */
  public static List<LayerWidth> allOf(Block model) {
    Map<Parameter, String> names = new IdentityHashMap<>();
    model.getParameters().forEach(each -> names.putIfAbsent(each.getValue(), each.getKey()));
    names.keySet().removeIf(Parameter::isInitialized);
    List<LayerWidth> all = new ArrayList<>();
    collect(model, names, all);
    return all;
  }

  /**
   * Changes the width.
   *
   * @param full the same layer of the full model. A convolution of one filter cannot tell by itself
   *     whether it is depthwise.
   */
  public void set(long size, LayerWidth full) {
    int wanted = Math.toIntExact(size);
    if (full.layer instanceof Convolution
        && full.width > 1
        && ((Convolution) full.layer).getGroups() == full.width) {
      new PrivateField(Convolution.class, "groups").set(layer, wanted);
    }
    setter.accept(wanted);
  }

  /** Takes each layer's name out of {@code names}, so that a shared one is found once. */
  private static void collect(Block block, Map<Parameter, String> names, List<LayerWidth> all) {
    Class<?> kind = BlockFields.kindOf(block);
    ScaledDotProductAttentionBlock attention = BlockFields.attentionOf(block);
    Block layer = attention == null ? block : attention;
    Block owner = attention == null ? block : attention.getResultProjection();
    PrivateField field;
    int index = 0;
    int axis = 0;
    if (attention != null) {
      field = new PrivateField(ScaledDotProductAttentionBlock.class, "embeddingSize");
    } else if (kind == Linear.class) {
      field = new PrivateField(kind, "units");
    } else if (kind == Convolution.class) {
      field = new PrivateField(kind, "filters");
    } else if (kind == Embedding.class || kind == IdEmbedding.class) {
      field = new PrivateField(kind, "embeddingSize");
      axis = 1;
    } else if (BlockFields.isRecurrent(block)) {
      field = new PrivateField(RecurrentBlock.class, "stateSize");
      index = 1;
      axis = 1;
    } else {
      for (Pair<String, Block> child : block.getChildren()) {
        collect(child.getValue(), names, all);
      }
      return;
    }
    String name = names.remove(owner.getDirectParameters().valueAt(index));
    if (name != null) {
      long width = field.get(layer, Number.class).longValue();
      all.add(new LayerWidth(layer, name, axis, width, size -> resize(layer, field, size)));
    }
  }

  private static void resize(Block layer, PrivateField field, int size) {
    field.set(layer, size);
    if (layer instanceof IdEmbedding) {
      Parameter table = layer.getDirectParameters().valueAt(0);
      table.setShape(new Shape(table.getShape().head(), size));
    } else if (layer instanceof ScaledDotProductAttentionBlock) {
      layer.getChildren().values().stream()
          .filter(Linear.class::isInstance)
          .forEach(each -> new PrivateField(Linear.class, "units").set(each, size));
    }
  }
}
