package dev.gradwire;

import ai.djl.training.optimizer.Adadelta;
import ai.djl.training.optimizer.Adagrad;
import ai.djl.training.optimizer.Adam;
import ai.djl.training.optimizer.AdamW;
import ai.djl.training.optimizer.Nag;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.optimizer.RmsProp;
import ai.djl.training.optimizer.Sgd;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.proto.OptimizerSpec;
import java.util.Optional;

/** Reads the settings of DJL's optimizers, which have no getters. */
final class OptimizerSettings {
  private OptimizerSettings() {}

  /** Throws unless the core can run this optimizer. {@code need} says what needs that. */
  static void require(Optimizer optimizer, String need) {
    if (of(optimizer).isEmpty()) {
      throw new GradwireException(
          "the state of "
              + optimizer.getClass().getName()
              + " cannot be saved or sent. "
              + need
              + " one of DJL's own optimizers.");
    }
  }

  /** Returns the settings, or nothing for a class of the user's, whose update may do anything. */
  static Optional<OptimizerSpec> of(Optimizer optimizer) {
    OptimizerSpec.Builder spec = OptimizerSpec.newBuilder();
    Class<?> type = optimizer.getClass();
    if (type == Sgd.class) {
      spec.getSgdBuilder().setMomentum(own(optimizer, "momentum"));
    } else if (type == Nag.class) {
      spec.getNagBuilder().setMomentum(own(optimizer, "momentum"));
    } else if (type == Adam.class || type == AdamW.class) {
      (type == Adam.class ? spec.getAdamBuilder() : spec.getAdamWBuilder())
          .setBeta1(own(optimizer, "beta1"))
          .setBeta2(own(optimizer, "beta2"))
          .setEpsilon(own(optimizer, "epsilon"));
    } else if (type == Adagrad.class) {
      spec.getAdagradBuilder().setEpsilon(own(optimizer, "epsilon"));
    } else if (type == RmsProp.class) {
      spec.getRmsPropBuilder()
          .setRho(own(optimizer, "rho"))
          .setMomentum(own(optimizer, "momentum"))
          .setEpsilon(own(optimizer, "epsilon"))
          .setCentered(new PrivateField(type, "centered").get(optimizer, Boolean.class));
    } else if (type == Adadelta.class) {
      spec.getAdadeltaBuilder().setRho(own(optimizer, "rho")).setEpsilon(own(optimizer, "epsilon"));
    } else {
      return Optional.empty();
    }
    spec.setRescale(shared(optimizer, "rescaleGrad", Float.class))
        .setWeightDecay(shared(optimizer, "weightDecays", Float.class))
        .setBeginCount(shared(optimizer, "beginNumUpdate", Integer.class));
    float clip = shared(optimizer, "clipGrad", Float.class);
    if (clip >= 0) {
      spec.setClip(clip);
    }
    return Optional.of(spec.build());
  }

  /**
   * Returns an optimizer with no state, which measures gradients as {@code optimizer} sees them.
   */
  static OptimizerSpec measuring(Optimizer optimizer) {
    return OptimizerSpec.newBuilder()
        .setSgd(OptimizerSpec.Sgd.getDefaultInstance())
        .setRescale(shared(optimizer, "rescaleGrad", Float.class))
        .build();
  }

  /** Returns the learning-rate tracker of an optimizer that {@link #of} knows. */
  static ParameterTracker tracker(Optimizer optimizer) {
    if (optimizer instanceof Adadelta) {
      return Tracker.fixed(1); // It has no rate.
    }
    return new PrivateField(optimizer.getClass(), "learningRateTracker")
        .get(optimizer, ParameterTracker.class);
  }

  private static float own(Optimizer optimizer, String field) {
    return new PrivateField(optimizer.getClass(), field).get(optimizer, Float.class);
  }

  private static <T> T shared(Optimizer optimizer, String field, Class<T> type) {
    return new PrivateField(Optimizer.class, field).get(optimizer, type);
  }
}
