package dev.gradwire.bench;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import dev.gradwire.Codec;
import dev.gradwire.examples.Samples;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

/** What it costs to compress an array to finished bytes, and to decode those. */
final class CodecSuite {
  /** The threshold keeps about a third of a percent of the real gradient. */
  static final List<String> SPECS =
      List.of(
          "topk:0.01,values=bf16",
          "topk:0.01",
          "randomk:0.01",
          "threshold:0.01",
          "qsgd:4",
          "fp16",
          "bf16",
          "int8",
          "int4",
          "sign");

  private final List<Case> cases = new ArrayList<>();

  private CodecSuite() {}

  static List<Case> cases() {
    CodecInputs inputs = new CodecInputs();
    CodecSuite suite = new CodecSuite();
    suite.add("codec/topk", inputs::noise, AtenCodecs::compareTopK);
    suite.add("codec/topk/gradient", inputs::gradient, AtenCodecs::compareTopK);
    suite.cases.add(ScaleSuite.inWorker("codec/topk-feedback", "memory", "topk-feedback", "add"));
    suite.add("codec/qsgd", inputs::noise, AtenCodecs::compareQsgd);
    suite.add("codec/qsgd/gradient", inputs::gradient, AtenCodecs::compareQsgd);
    suite.addEveryCodec("gradient", inputs::gradient);
    suite.addEveryCodec("equal", inputs::equal);
    suite.addEveryCodec("tenth", inputs::tenth);
    suite.addEveryCodec("tenfold", inputs::tenfold);
    return suite.cases;
  }

  static String label(String spec) {
    return spec.replaceAll(":[\\d.]+", "").replace(",values=", "-");
  }

  private void addEveryCodec(String inputName, Input input) {
    for (String spec : SPECS) {
      String name = "codec/" + inputName + "/" + label(spec);
      add(name + "/encode", input, array -> encode(Codec.parse(spec), array));
      add(name + "/decode", input, array -> decode(Codec.parse(spec), array));
    }
  }

  private void add(String name, Input input, Function<NDArray, List<Comparison>> measure) {
    cases.add(
        new Case(
            name,
            () -> {
              try (NDManager manager = NDManager.newBaseManager(Device.cpu())) {
                return measure.apply(input.make(manager));
              }
            }));
  }

  private static List<Comparison> encode(Codec codec, NDArray input) {
    Comparison size = new Comparison("dense", "MB");
    size.ours.add(codec.encode(input, 0).length / 1e6);
    size.theirs.add(input.size() * Float.BYTES / 1e6);
    return List.of(besideOneRead(input, times -> times.time(() -> codec.encode(input, 0))), size);
  }

  private static List<Comparison> decode(Codec codec, NDArray input) {
    byte[] message = codec.encode(input, 0);
    try (NDArray decoded = Codec.decode(input.getManager(), message)) {
      if (!(decoded.dot(input).getFloat() > 0)) {
        throw new IllegalStateException(codec + " decodes to something unlike its input");
      }
    }
    return List.of(
        besideOneRead(
            input,
            times -> {
              try (NDList made = new NDList()) {
                times.time(() -> made.add(Codec.decode(input.getManager(), message)));
              }
            }));
  }

  /** LibTorch's sum reads at the speed of memory, on every thread. */
  private static Comparison besideOneRead(NDArray input, Consumer<Samples> ours) {
    return Comparison.brieflyInTurns("read", ours, times -> times.time(() -> input.sum().close()));
  }

  private interface Input {
    NDArray make(NDManager manager) throws IOException;
  }
}
