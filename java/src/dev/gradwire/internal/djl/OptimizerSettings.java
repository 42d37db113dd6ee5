package dev.gradwire.internal.djl;

import ai.djl.training.optimizer.Adadelta;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.Tracker;
import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import dev.gradwire.GradwireException;
import dev.gradwire.Muon;
import dev.gradwire.Recipe;
import dev.gradwire.RowwiseAdagrad;
import dev.gradwire.proto.OptimizerSpec;
import java.util.List;
import java.util.Map;

/**
 * Reads the settings of optimizers, which have no getters.
 *
 * <p>The schema is the only list of them. In proto/optimizer.proto, the name of each algorithm in
 * CamelCase is that of its class, and each of its settings is a field which that class declares.
 * The class lies beside DJL's {@link Optimizer}, or in {@code dev.gradwire}. Any other is the
 * user's own, whatever its name or its superclass, since its update may do anything.
 */
public final class OptimizerSettings {
  private static final List<String> PACKAGES =
      List.of(Optimizer.class.getPackageName(), "dev.gradwire");

  private OptimizerSettings() {}

  /** Whether the core can run this optimizer. */
  public static boolean isNative(Optimizer optimizer) {
    return algorithmOf(optimizer) != null || followsRules(optimizer);
  }

  /** Whether it treats the parameters of a model differently, and so must be told of them all. */
  public static boolean followsRules(Optimizer optimizer) {
    return optimizer instanceof Recipe
        || optimizer instanceof Muon
        || optimizer instanceof RowwiseAdagrad
        || optimizer instanceof SeveralOptimizers;
  }

  /** Returns what to throw where such an optimizer is given one parameter at a time. */
  public static GradwireException needsModel(Optimizer optimizer) {
    return new GradwireException(
        "a "
            + optimizer.getClass().getSimpleName()
            + " needs the whole model, and a ParameterServer sees one parameter at a time. Add a"
            + " Gradwire listener to the trainer, or use Gradwire.newOptimizer.");
  }

  /** Returns the recipes of one that {@link #isNative}, by name. An only one has an empty name. */
  public static Map<String, RecipePlan> plansOf(Optimizer optimizer) {
    if (optimizer instanceof SeveralOptimizers) {
      return ((SeveralOptimizers) optimizer).plans;
    }
    return Map.of(
        "",
        optimizer instanceof Recipe
            ? new PrivateField(Recipe.class, "plan").get(optimizer, RecipePlan.class)
            : new RecipePlan(optimizer, of(optimizer), 1));
  }

  /** Throws unless the core can run this optimizer. {@code need} says what needs that. */
  public static void require(Optimizer optimizer, String need) {
    if (!isNative(optimizer)) {
      throw new GradwireException(
          "the state of "
              + optimizer.getClass().getName()
              + " cannot be saved or sent. "
              + need
              + " one of DJL's own optimizers.");
    }
  }

  /**
   * For the user's own it returns one with no state, which measures gradients as that sees them.
   */
  public static OptimizerSpec of(Optimizer optimizer) {
    if (optimizer instanceof Recipe || optimizer instanceof SeveralOptimizers) {
      return plansOf(optimizer).values().iterator().next().usual();
    }
    OptimizerSpec.Builder spec =
        OptimizerSpec.newBuilder().setRescale(shared(optimizer, "rescaleGrad", Float.class));
    FieldDescriptor algorithm = algorithmOf(optimizer);
    if (algorithm == null) {
      return spec.setSgd(OptimizerSpec.Sgd.getDefaultInstance()).build();
    }
    Message.Builder settings = spec.newBuilderForField(algorithm);
    for (FieldDescriptor setting : algorithm.getMessageType().getFields()) {
      PrivateField field = new PrivateField(optimizer.getClass(), setting.getJsonName());
      Class<?> type = setting.getDefaultValue().getClass();
      settings.setField(
          setting,
          type == Double.class
              ? field.get(optimizer, Number.class).doubleValue()
              : field.get(optimizer, type));
    }
    spec.setRowwise(optimizer instanceof RowwiseAdagrad)
        .setWeightDecay(shared(optimizer, "weightDecays", Float.class))
        .setBeginCount(shared(optimizer, "beginNumUpdate", Integer.class));
    float clip = shared(optimizer, "clipGrad", Float.class);
    if (clip >= 0) {
      spec.setClip(clip);
    }
    return spec.setField(algorithm, settings.build()).build();
  }

  /** Returns the learning-rate tracker of an optimizer that the schema has. */
  public static ParameterTracker tracker(Optimizer optimizer) {
    if (optimizer instanceof Adadelta) {
      return Tracker.fixed(1); // It has no rate.
    }
    return new PrivateField(optimizer.getClass(), "learningRateTracker")
        .get(optimizer, ParameterTracker.class);
  }

  /** Returns null for the user's own. */
  private static FieldDescriptor algorithmOf(Optimizer optimizer) {
    if (optimizer instanceof RowwiseAdagrad) {
      return OptimizerSpec.getDescriptor().findFieldByNumber(OptimizerSpec.ADAGRAD_FIELD_NUMBER);
    }
    for (FieldDescriptor each : OptimizerSpec.getDescriptor().getFields()) {
      String name =
          Character.toUpperCase(each.getName().charAt(0)) + each.getJsonName().substring(1);
      if (each.getRealContainingOneof() != null
          && PACKAGES.stream()
              .anyMatch(in -> optimizer.getClass().getName().equals(in + '.' + name))) {
        return each;
      }
    }
    return null;
  }

  private static <T> T shared(Optimizer optimizer, String field, Class<T> type) {
    return new PrivateField(Optimizer.class, field).get(optimizer, type);
  }
}
