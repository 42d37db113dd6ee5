package dev.gradwire.internal.djl;

import static dev.gradwire.testing.Checks.assertRefused;

import ai.djl.training.Trainer;
import dev.gradwire.GradwireException;
import org.junit.jupiter.api.Test;

class PrivateFieldTest {
  @Test
  void namesFieldThatDjlLacks() {
    assertRefused(
        GradwireException.class,
        "ai.djl.training.Trainer.gone",
        () -> new PrivateField(Trainer.class, "gone"));
  }
}
