package dev.gradwire.testing;

import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.training.ParameterStore;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Map;

/** A TorchScript module whose buffers are infinite, expanded, assigned, reshaped and optional. */
public final class OddModule {
  private OddModule() {}

  public static Digits load() throws IOException, MalformedModelException {
    Model model = Model.newInstance("odd");
    model.load(
        Path.of(System.getProperty("gradwire.runfiles"), "cc/testing/odd.pt"),
        null,
        Map.of("trainParam", "true"));
    Digits digits = new Digits(model);
    // DJL loads a module in evaluation mode, and switches it to training only after a prediction.
    buffers(digits);
    return digits;
  }

  /** Returns the least and greatest input, the number of batches, and then the other buffers. */
  public static float[] buffers(Digits digits) {
    try (NDManager manager = NDManager.newBaseManager()) {
      return digits
          .model
          .getBlock()
          .forward(
              new ParameterStore(manager, false), new NDList(manager.zeros(Digits.INPUT)), false)
          .head()
          .toFloatArray();
    }
  }
}
