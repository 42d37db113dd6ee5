package dev.gradwire;

import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import org.junit.jupiter.api.Test;

class SoftMaskTest {
  @Test
  void lowersTheScoresOfAbsentLabelsByTheMargin() {
    try (NDManager manager = NDManager.newBaseManager()) {
      NDList scores = new NDList(manager.create(new float[][] {{1, 3, 1}}));
      NDList label = new NDList(manager.create(new float[] {2}));
      assertEquals(Math.log(3), MaskedLoss.soft(2, 0, 2).evaluate(label, scores).getFloat(), 1e-6);
    }
  }

  @Test
  void refusesAMarginThatIsNegativeOrNotFinite() {
    for (float margin : new float[] {-1, Float.POSITIVE_INFINITY, Float.NaN}) {
      assertRefused(IllegalArgumentException.class, "margin", () -> MaskedLoss.soft(margin, 0));
    }
  }
}
