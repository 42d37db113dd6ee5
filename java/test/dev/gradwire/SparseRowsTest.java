package dev.gradwire;

import static dev.gradwire.testing.Checks.assertClose;
import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import ai.djl.Model;
import ai.djl.modality.nlp.DefaultVocabulary;
import ai.djl.modality.nlp.embedding.TrainableWordEmbedding;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.ndarray.types.SparseFormat;
import ai.djl.nn.Parameter;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.testing.Side;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Embeddings of five rows, of which a step updates only those that it has touched. */
class SparseRowsTest {
  @ParameterizedTest
  @ValueSource(strings = {"IdEmbedding", "Embedding", "TorchScript"})
  void makesNoDenseGradientAndLeavesTheOtherRowsAlone(String kind) throws Exception {
    try (Model model = modelOf(kind);
        Trainer trainer = trainerOf(model, Side.GRADWIRE, sparse(Optimizer.adam().build()))) {
      NDArray weight = model.getBlock().getParameters().valueAt(0).getArray();
      backward(trainer, 1, 3, 3);
      assertEquals(SparseFormat.COO, weight.getGradient().getSparseFormat());
      trainer.step();
      float[] first = weight.toFloatArray();
      backward(trainer, 3, 4);
      trainer.step();
      float[] second = weight.toFloatArray();
      // Adam's momentum would have moved the second row on.
      assertClose(new float[] {1, 1, 0.999f, 0.999f, 1, 1}, Arrays.copyOf(second, 6), 1e-6);
      assertNotEquals(first[6], second[6]);
      assertNotEquals(first[8], second[8]);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"IdEmbedding", "Embedding"})
  void plainSgdGivesStocksWeightsAndFile(String kind, @TempDir Path folder) throws Exception {
    for (Side side : Side.values()) {
      Optimizer sgd = Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.25f)).build();
      try (Model model = modelOf(kind);
          Trainer trainer = trainerOf(model, side, side == Side.STOCK ? sgd : sparse(sgd))) {
        for (long id = 0; id < 3; id++) {
          backward(trainer, id, 2, 2);
          trainer.step();
        }
        model.save(folder.resolve(side.name()), "m");
      }
    }
    assertArrayEquals(
        Files.readAllBytes(folder.resolve("STOCK/m-0000.params")),
        Files.readAllBytes(folder.resolve("GRADWIRE/m-0000.params")));
  }

  @Test
  void namesAnIdThatIsOutOfRange() throws Exception {
    try (Model model = modelOf("IdEmbedding");
        Trainer trainer = trainerOf(model, Side.GRADWIRE, RowwiseAdagrad.builder().build())) {
      for (long id : new long[] {-1, 5}) {
        assertRefused(
            GradwireException.class,
            "from 0 to 4, and it was given " + id,
            () -> backward(trainer, 0, id));
      }
    }
  }

  private static Optimizer sparse(Optimizer optimizer) {
    return Recipe.builder(optimizer).optSparseRows(true).build();
  }

  private static Model modelOf(String kind) throws Exception {
    Model model = Model.newInstance("m");
    if (kind.equals("TorchScript")) {
      model.load(Path.of("cc/testing/sparse.pt"), null, Map.of("trainParam", "true"));
    } else if (kind.equals("IdEmbedding")) {
      model.setBlock(new IdEmbedding.Builder().setDictionarySize(5).setEmbeddingSize(2).build());
    } else {
      model.setBlock(
          new TrainableWordEmbedding(new DefaultVocabulary(List.of("a", "b", "c", "d", "e")), 2));
    }
    return model;
  }

  private static Trainer trainerOf(Model model, Side side, Optimizer optimizer) {
    Trainer trainer =
        model.newTrainer(
            side.config(optimizer).optInitializer(Initializer.ONES, Parameter.Type.WEIGHT));
    trainer.initialize(new Shape(1));
    return trainer;
  }

  private static void backward(Trainer trainer, long... ids) {
    try (GradientCollector collector = trainer.newGradientCollector()) {
      collector.backward(
          trainer.forward(new NDList(trainer.getManager().create(ids))).head().square().sum());
    }
  }
}
