package dev.gradwire;

import static dev.gradwire.testing.Checks.assertContains;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.nn.core.Linear;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterServer;
import ai.djl.training.Trainer;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.Optimizers;
import dev.gradwire.testing.Side;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Other threads, while a step is in native code. */
@Timeout(120)
class ConcurrencyTest {
  /** Large enough that a step is long, and that freeing it unmaps it, so that misuse crashes. */
  private static final Shape LARGE = new Shape(3000, 3000);

  private enum Target {
    GRADWIRE,
    TRAINER,
    MODEL
  }

  @ParameterizedTest
  @EnumSource
  void closingDuringStepsIsSafe(Target target) throws Exception {
    for (int attempt = 0; attempt < 4; attempt++) {
      try (Model model = Model.newInstance("large")) {
        model.setBlock(Linear.builder().setUnits(LARGE.get(0)).build());
        Gradwire gradwire = Gradwire.builder().build();
        Trainer trainer =
            model.newTrainer(
                Side.STOCK
                    .config(Optimizers.adam())
                    .optInitializer(Initializer.ONES, Parameter.Type.WEIGHT)
                    .addTrainingListeners(gradwire));
        try (GradientCollector collector = trainer.newGradientCollector()) {
          trainer.initialize(LARGE);
          collector.backward(
              trainer
                  .forward(new NDList(trainer.getManager().ones(new Shape(1, LARGE.get(1)))))
                  .head());
        }
        stepUntilClosed(
            trainer::step,
            Map.of(Target.GRADWIRE, gradwire, Target.TRAINER, trainer, Target.MODEL, model)
                .get(target));
      }
    }
  }

  @Test
  void closingTheServerDuringUpdatesIsSafe() throws Exception {
    try (NDManager manager = NDManager.newBaseManager()) {
      NDArray[] weights = {manager.zeros(LARGE)};
      NDArray[] gradients = {manager.ones(LARGE)};
      ParameterServer server = new NativeParameterServer(Optimizers.momentum());
      stepUntilClosed(() -> server.update("w", gradients, weights), server);
      assertEquals(
          weights[0].min().getFloat(), weights[0].max().getFloat(), "an update was cut short");
    }
  }

  @Test
  void trackerThatClosesTheModelGetsAnException() {
    try (Digits digits = Digits.mlp()) {
      Tracker closing =
          count -> {
            digits.model.close();
            return 1;
          };
      Trainer trainer = digits.trainer(Side.GRADWIRE.config(Optimizers.momentum(closing)));
      digits.backward(trainer);
      assertRefused(IllegalStateException.class, "closed", trainer::step);
    }
  }

  @Test
  void evaluatingOnAnotherThreadDoesNotDisturbTraining() throws Exception {
    float[] expected;
    try (Digits alone = Digits.mlp()) {
      expected = alone.train(Side.GRADWIRE.config(Optimizers.adam()), 200);
    }
    try (Digits digits = Digits.mlp()) {
      Trainer trainer = digits.trainer(Side.GRADWIRE.config(Optimizers.adam()));
      AtomicBoolean done = new AtomicBoolean();
      CompletableFuture<Void> evaluating =
          CompletableFuture.runAsync(
              () -> {
                do {
                  try (NDManager manager = NDManager.newBaseManager()) {
                    assertEquals(
                        new Shape(Digits.BATCH, 10),
                        trainer.evaluate(new NDList(manager.ones(Digits.INPUT))).head().getShape());
                  }
                } while (!done.get());
              });
      float[] actual = digits.train(trainer, 200);
      done.set(true);
      evaluating.get();
      assertArrayEquals(expected, actual);
    }
  }

  @Test
  void weightThatIsLentToAnotherManagerIsNotTakenForClosed() {
    try (Digits digits = Digits.mlp()) {
      Trainer trainer = digits.trainer(Side.GRADWIRE.config(Optimizers.adam()));
      NDArray weight = digits.parameter(0).getArray();
      // As DJL's IdEmbedding does during an evaluation on another thread.
      for (int i = 0; i < 3; i++) {
        digits.backward(trainer);
        try (NDManager scope = NDManager.newBaseManager()) {
          scope.tempAttachAll(weight);
          trainer.step();
        }
      }
      assertFalse(weight.isReleased());
      assertSame(digits.model.getNDManager(), weight.getManager());
      digits.train(trainer, 1);
    }
  }

  private static void stepUntilClosed(Runnable step, AutoCloseable target) throws Exception {
    CountDownLatch stepping = new CountDownLatch(2);
    CompletableFuture<Void> steps =
        CompletableFuture.runAsync(
            () -> {
              while (true) {
                step.run();
                stepping.countDown();
              }
            });
    assertTrue(stepping.await(1, TimeUnit.MINUTES));
    Thread.sleep(1);
    target.close();
    target.close();
    Throwable end = assertThrows(ExecutionException.class, steps::get).getCause();
    assertInstanceOf(IllegalStateException.class, end);
    assertContains(end.getMessage(), "closed");
  }
}
