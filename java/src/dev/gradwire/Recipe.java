package dev.gradwire;

import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.internal.djl.OptimizerSettings;
import dev.gradwire.internal.djl.RecipePlan;
import dev.gradwire.internal.djl.SharedSettings;
import dev.gradwire.proto.OptimizerSpec;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/**
 * An optimizer with what DJL's own lack: groups of parameters, an average of the weights, small
 * moments, and PyTorch's formulas. It needs the whole model, as a {@link Gradwire} listener or a
 * {@link BlockOptimizer} has it.
 *
 * <pre>{@code
 * config.optOptimizer(
 *     Recipe.builder(Optimizer.adamW().build())
 *         .addGroup(Group.ofKinds(ParameterKind.BIAS, ParameterKind.NORM).withWeightDecay(0))
 *         .addGroup(Group.ofBlock(backbone).withRateScale(0.1f))
 *         .optEma(0.999f)
 *         .build());
 * }</pre>
 */
public final class Recipe extends Optimizer {
  /** {@link OptimizerSettings} reads this by its name. */
  private final RecipePlan plan;

  private Recipe(RecipePlan plan) {
    super(new SharedSettings(plan.usual()));
    this.plan = plan;
  }

  /**
   * Returns a builder. The recipe takes only the settings and the learning rate of the optimizers
   * that it is given, and keeps its own state and counts.
   *
   * @param usual one of DJL's optimizers or Gradwire's, for whatever no group gives another
   * @return a new builder
   */
  public static Builder builder(Optimizer usual) {
    return new Builder(Objects.requireNonNull(usual, "usual"));
  }

  @Override
  public void update(String parameterId, NDArray weight, NDArray grad) {
    throw OptimizerSettings.needsModel(this);
  }

  /** Builds a {@link Recipe}. Not safe for concurrent use. */
  public static final class Builder {
    private final Optimizer usual;
    private final List<Group> groups = new ArrayList<>();
    private float layerDecay = 1;

    /** Null for no average. */
    private Float ema;

    private int momentBits = Float.SIZE;
    private boolean likePyTorch;
    private boolean sparseRows;

    private Builder(Optimizer usual) {
      this.usual = usual;
    }

    /**
     * Adds a group. A parameter may be in several, and takes each setting from the first of them
     * that has one.
     *
     * @param group the parameters, and their settings
     * @return this builder
     */
    public Builder addGroup(Group group) {
      groups.add(Objects.requireNonNull(group, "group"));
      return this;
    }

    /**
     * Gives each layer so much of the learning rate of the one above it. It multiplies a group's
     * scale.
     *
     * @param decay above 0 and at most 1; 1 by default
     * @return this builder
     */
    public Builder optLayerDecay(float decay) {
      Gradwire.Builder.require(
          decay > 0 && decay <= 1, "the decay by layer must be above 0 and at most 1", decay);
      layerDecay = decay;
      return this;
    }

    /**
     * Keeps an exponential moving average of the weights, for {@link Gradwire#withEma}.
     *
     * @param decay the share of the average that each step leaves, at least 0 and below 1
     * @return this builder
     */
    public Builder optEma(float decay) {
      Gradwire.Builder.require(
          decay >= 0 && decay < 1, "the average's decay must be at least 0 and below 1", decay);
      ema = decay;
      return this;
    }

    /**
     * Keeps each moment of Adam and AdamW in fewer bits, with random rounding that resumes exactly.
     *
     * @param bits 32, 16 or 8; 32 by default
     * @return this builder
     */
    public Builder optMomentBits(int bits) {
      Gradwire.Builder.require(
          List.of(32, 16, 8).contains(bits), "a moment must have 32, 16 or 8 bits", bits);
      momentBits = bits;
      return this;
    }

    /**
     * Gives Sgd, Nag, Adam and AdamW the formulas of {@code torch.optim}, so that a ported recipe
     * has PyTorch's curve.
     *
     * @param like whether to; false by default
     * @return this builder
     */
    public Builder optLikePyTorch(boolean like) {
      likePyTorch = like;
      return this;
    }

    /**
     * Updates only those rows of each embedding that a step has touched, and makes no dense
     * gradient for DJL's {@code Embedding} and {@code IdEmbedding}.
     *
     * @param sparse whether to; false by default
     * @return this builder
     */
    public Builder optSparseRows(boolean sparse) {
      sparseRows = sparse;
      return this;
    }

    /**
     * Returns the recipe.
     *
     * @return a new optimizer
     * @throws GradwireException if an optimizer is the program's own, or an option does not suit it
     */
    public Recipe build() {
      List<OptimizerSpec> all = new ArrayList<>();
      OptimizerSpec.Builder first = specOf(usual, all).toBuilder().setSparseRows(sparseRows);
      if (ema != null) {
        first.setEmaDecay(ema);
      }
      RecipePlan plan = new RecipePlan(usual, first.build(), layerDecay);
      for (Group each : groups) {
        plan.add(
            each.optimizer == null
                ? each.spec
                : each.spec.toBuilder().setOptimizer(specOf(each.optimizer, all)).build(),
            each.block,
            each.optimizer);
      }
      if (momentBits != Float.SIZE && all.stream().noneMatch(OptimizerSpec::hasMomentBits)) {
        throw new GradwireException(
            "moments of "
                + momentBits
                + " bits are for Adam and AdamW, and this recipe has neither");
      }
      return new Recipe(plan);
    }

    private OptimizerSpec specOf(Optimizer optimizer, List<OptimizerSpec> all) {
      if (optimizer instanceof Recipe || !OptimizerSettings.isNative(optimizer)) {
        throw new GradwireException(
            "a recipe is made of DJL's optimizers and Gradwire's, and cannot hold a "
                + optimizer.getClass().getName());
      }
      OptimizerSpec.Builder spec = OptimizerSettings.of(optimizer).toBuilder();
      if (momentBits != Float.SIZE && (spec.hasAdam() || spec.hasAdamW() || spec.hasMuon())) {
        spec.setMomentBits(momentBits);
      }
      if (likePyTorch) {
        takeTorchFormula(spec, optimizer);
      }
      all.add(spec.build());
      return spec.build();
    }

    private static void takeTorchFormula(OptimizerSpec.Builder spec, Optimizer optimizer) {
      OptimizerSpec.TorchSgd.Builder sgd = OptimizerSpec.TorchSgd.newBuilder();
      if (spec.hasSgd()) {
        spec.setTorchSgd(sgd.setMomentum(spec.getSgd().getMomentum()));
      } else if (spec.hasNag()) {
        spec.setTorchSgd(sgd.setMomentum(spec.getNag().getMomentum()).setNesterov(true));
      } else if (spec.hasAdam()) {
        spec.setTorchAdam(spec.getAdam());
      } else if (spec.hasAdamW()) {
        spec.setTorchAdamW(spec.getAdamW());
      } else if (spec.hasAdagrad() || spec.hasRmsProp() || spec.hasAdadelta()) {
        throw new GradwireException(
            "optLikePyTorch is for Sgd, Nag, Adam and AdamW, and not "
                + optimizer.getClass().getSimpleName());
      }
    }
  }
}
