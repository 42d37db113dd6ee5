package dev.gradwire.internal.djl;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import ai.djl.training.optimizer.Optimizer;
import dev.gradwire.proto.OptimizerSpec;
import dev.gradwire.testing.CustomSgd;
import org.junit.jupiter.api.Test;

/** How the schema leads to an optimizer's class and fields. */
class OptimizerSettingsTest {
  @Test
  void readsEachSettingThatTheSchemaNames() {
    OptimizerSpec.Builder expected =
        OptimizerSpec.newBuilder().setRescale(2).setClip(3).setWeightDecay(4).setBeginCount(5);
    expected.getRmsPropBuilder().setRho(0.1f).setMomentum(0.2f).setEpsilon(0.3f).setCentered(true);
    Optimizer optimizer =
        Optimizer.rmsprop()
            .optRho(0.1f)
            .optMomentum(0.2f)
            .optEpsilon(0.3f)
            .optCentered(true)
            .setRescaleGrad(2)
            .optClipGrad(3)
            .optWeightDecays(4)
            .optBeginNumUpdate(5)
            .build();
    assertEquals(expected.build(), OptimizerSettings.of(optimizer));
  }

  @Test
  void aSubclassIsTheUsersOwnWhateverItsName() {
    assertFalse(OptimizerSettings.isNative(new CustomSgd()));
    assertFalse(OptimizerSettings.isNative(new Adam()));
  }

  private static final class Adam extends ai.djl.training.optimizer.Adam {
    Adam() {
      super(Optimizer.adam());
    }
  }
}
