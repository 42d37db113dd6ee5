package dev.gradwire;

import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.examples.Networks;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A GAN in one run, with the program's own state in its checkpoints. */
class SeveralOptimizersTest {
  @ParameterizedTest
  @ValueSource(strings = {"", "exact"})
  void takeTurnsAsSeparateOnesWouldAndResumeToTheBit(String compression, @TempDir Path folder)
      throws Exception {
    float[] apart;
    try (Gan gan = new Gan();
        BlockOptimizer critic = Gradwire.builder().build().newOptimizer(gan.critic, adam(0.01f));
        BlockOptimizer artist = Gradwire.builder().build().newOptimizer(gan.artist, adam(0.02f))) {
      for (int turn = 0; turn < 12; turn++) {
        (turn % 3 == 2 ? gan.artist : gan.critic)
            .getParameters()
            .values()
            .forEach(each -> each.getArray().getGradient().muli(0));
        gan.backward(turn);
        (turn % 3 == 2 ? artist : critic).step();
      }
      apart = gan.output();
    }
    float[] averaged = {};
    for (int end : new int[] {7, 12}) {
      Gradwire.Builder builder =
          Gradwire.builder().optCheckpoint(folder, 0).optOwnDataPosition(true);
      Gradwire gradwire =
          (compression.isEmpty() ? builder : builder.optCompression(Compression.parse(compression)))
              .build();
      try (Gan gan = new Gan();
          BlockOptimizer both =
              gradwire
                  .newOptimizers()
                  .add("critic", gan.critic, adam(0.01f))
                  .add("artist", gan.artist, Recipe.builder(adam(0.02f)).optEma(0.5f).build())
                  .build()) {
        byte[] state = gradwire.getUserState();
        assertArrayEquals(end == 7 ? new byte[0] : new byte[] {7}, state);
        for (int turn = state.length == 0 ? 0 : state[0]; turn < end; turn++) {
          String name = turn % 3 == 2 ? "artist" : "critic";
          both.zeroGradients(name);
          gan.backward(turn);
          both.step(name);
        }
        gradwire.setUserState(new byte[] {(byte) end});
        both.finish();
        assertEquals(end == 12, Arrays.equals(apart, gan.output()));
        assertRefused(IllegalArgumentException.class, "This run has [critic, artist]", both::step);
        assertRefused(
            IllegalArgumentException.class,
            "at most 1048576",
            () -> gradwire.setUserState(new byte[(1 << 20) + 1]));
        float[] seen = new float[6];
        both.withEma(
            () ->
                System.arraycopy(
                    gan.artist.getParameters().valueAt(0).getArray().toFloatArray(),
                    0,
                    seen,
                    0,
                    6));
        averaged = seen;
      }
    }
    try (Model model = Model.newInstance("artist")) {
      model.setBlock(Networks.mlp(3));
      Checkpoints.in(folder).withEma().withPrefix("artist_").load(model, new Shape(1, 2));
      assertArrayEquals(
          averaged, model.getBlock().getParameters().valueAt(0).getArray().toFloatArray());
    }
  }

  @Test
  void eachCountsOnWhenOtherLayersTrainAndNoneSharesWeights() {
    List<Integer> counts = new ArrayList<>();
    Optimizer noting =
        Optimizer.sgd().setLearningRateTracker((id, count) -> counts.add(count) ? 0.1f : 0).build();
    try (Gan gan = new Gan()) {
      BlockOptimizer.Builder builder =
          Gradwire.builder().build().newOptimizers().add("critic", gan.critic, noting);
      try (BlockOptimizer both = builder.add("artist", gan.artist, adam(0.01f)).build()) {
        for (int parameter : new int[] {0, 0, 2, 2}) {
          gan.critic.freezeParameters(true);
          gan.critic.getParameters().valueAt(parameter).freeze(false);
          gan.backward(0);
          both.step("critic");
          both.step("artist");
        }
      }
      assertEquals(List.of(1, 2, 3, 4), counts);
      assertRefused(
          GradwireException.class,
          "cannot share a weight",
          builder.add("twin", gan.artist, noting)::build);
    }
  }

  private static Optimizer adam(float rate) {
    return Optimizer.adam().optLearningRateTracker((Tracker) count -> rate / count).build();
  }

  private static final class Gan implements AutoCloseable {
    final NDManager manager = NDManager.newBaseManager();
    final Block artist = Networks.mlp(3);
    final Block critic = Networks.mlp(4, 1);

    Gan() {
      Engine.getInstance().setRandomSeed(1);
      artist.initialize(manager, DataType.FLOAT32, new Shape(1, 2));
      critic.initialize(manager, DataType.FLOAT32, new Shape(1, 3));
      backward(0);
    }

    NDArray judge(int turn) {
      ParameterStore store = new ParameterStore(manager, false);
      NDList noise = new NDList(manager.arange(8f).add(turn).sin().reshape(4, 2));
      return critic.forward(store, artist.forward(store, noise, true), true).head();
    }

    void backward(int turn) {
      try (GradientCollector collector = Engine.getInstance().newGradientCollector()) {
        collector.backward(judge(turn).sub(turn % 3).square().mean());
      }
    }

    float[] output() {
      return judge(0).toFloatArray();
    }

    @Override
    public void close() {
      manager.close();
    }
  }
}
