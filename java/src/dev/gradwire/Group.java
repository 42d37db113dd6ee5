package dev.gradwire;

import ai.djl.nn.Block;
import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.proto.RuleRequest;
import java.util.List;
import java.util.Objects;

/**
 * Some of a model's parameters, and how a {@link Recipe} trains them otherwise than the rest. A
 * group or a pattern that matches no parameter is an error before the first step. Immutable.
 *
 * <pre>{@code
 * Group.ofNames("encoder.*").withRateScale(0.1f)
 * }</pre>
 */
public final class Group {
  final RuleRequest.Group spec;

  /** Each is null if the group has none. */
  final Block block;

  final Optimizer optimizer;

  private Group(RuleRequest.Group.Builder spec, Block block, Optimizer optimizer) {
    this.spec = spec.build();
    this.block = block;
    this.optimizer = optimizer;
  }

  /**
   * Takes the parameters whose names match any of the patterns.
   *
   * @param patterns in which * stands for any text. Case and spaces do not matter
   * @return a group with no settings
   */
  public static Group ofNames(String... patterns) {
    return new Group(RuleRequest.Group.newBuilder().addAllNames(List.of(patterns)), null, null);
  }

  /**
   * Takes the parameters of these kinds.
   *
   * @param kinds any kinds
   * @return a group with no settings
   */
  public static Group ofKinds(ParameterKind... kinds) {
    return ofNames().withKinds(kinds);
  }

  /**
   * Takes the parameters of a block and of its children.
   *
   * @param block a part of the model
   * @return a group with no settings
   */
  public static Group ofBlock(Block block) {
    return new Group(RuleRequest.Group.newBuilder(), Objects.requireNonNull(block, "block"), null);
  }

  /**
   * Keeps only the parameters of these kinds.
   *
   * @param kinds any kinds
   * @return a new group
   */
  public Group withKinds(ParameterKind... kinds) {
    RuleRequest.Group.Builder narrower = spec.toBuilder().clearKinds();
    for (ParameterKind kind : kinds) {
      narrower.addKinds(kind.ordinal());
    }
    return new Group(narrower, block, optimizer);
  }

  /**
   * Gives them an optimizer of their own, with its learning rate and its weight decay.
   *
   * @param own one of DJL's or Gradwire's, but not a {@link Recipe}
   * @return a new group
   */
  public Group withOptimizer(Optimizer own) {
    return new Group(spec.toBuilder(), block, Objects.requireNonNull(own, "own"));
  }

  /**
   * Multiplies their learning rate.
   *
   * @param scale at least 0
   * @return a new group
   */
  public Group withRateScale(float scale) {
    return new Group(spec.toBuilder().setRateScale(scale), block, optimizer);
  }

  /**
   * Gives them this weight decay, in place of their optimizer's.
   *
   * @param decay any finite number
   * @return a new group
   */
  public Group withWeightDecay(float decay) {
    return new Group(spec.toBuilder().setWeightDecay(decay), block, optimizer);
  }

  /**
   * Says whether their matrices are updated by rows, as {@link Recipe.Builder#optSparseRows} has
   * embeddings be.
   *
   * @param sparse whether they are
   * @return a new group
   */
  public Group withSparseRows(boolean sparse) {
    return new Group(spec.toBuilder().setSparseRows(sparse), block, optimizer);
  }

  /**
   * Sets how workers send them, in a run that compresses or has a cluster.
   *
   * @param codec in place of the compression's own for the uplink
   * @return a new group
   */
  public Group withCodec(Codec codec) {
    return new Group(spec.toBuilder().setCodec(codec.toString()), block, optimizer);
  }
}
