package dev.gradwire;

import static dev.gradwire.testing.Checks.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import dev.gradwire.Compression.Direction;
import dev.gradwire.Compression.Preset;
import dev.gradwire.Compression.Send;
import java.util.Locale;
import org.junit.jupiter.api.Test;

/** {@link Compression}'s parser and builder. The grammar has its own tests, in C++. */
class CompressionSpecTest {
  private final Codec sign = Codec.parse("sign");
  private final Codec int8 = Codec.parse("int8");

  @Test
  void caseAndSpacesDoNotMatter() {
    Compression parsed = Compression.parse(" Down = INT8 ;\n UP = top k : 0.01 ");
    assertEquals("up=topk:0.01; down=int8", parsed.toString());
    assertEquals(parsed, Compression.parse(parsed.toString()));
    assertEquals(parsed.hashCode(), Compression.parse(parsed.toString()).hashCode());
    assertNotEquals(parsed, Compression.parse("topk:0.01"));
  }

  @Test
  void theBuilderReachesEverySetting() {
    assertBuilds("exact", Compression.builder());
    assertBuilds("sign", Compression.builder().optCodec(sign));
    assertBuilds(
        "up=sign; down=int8; send=gradient; up_feedback=off; down_feedback=on",
        Compression.builder()
            .optUplink(sign)
            .optDownlink(int8)
            .optSend(Send.GRADIENT)
            .optErrorFeedback(Direction.UP, false)
            .optErrorFeedback(Direction.BOTH, true));
    assertBuilds(
        "qsgd:2; memory=on; downlink=models; participation=0.25; average=10",
        Compression.builder()
            .optCodec(Codec.qsgd(2))
            .optMemory(true)
            .optModelDownlink(true)
            .optParticipation(0.25)
            .optAverageFrom(10));
    assertBuilds(
        "lowrank:4,values=int8; every=8; fragments=2; delay=3; alone=5; decay=0.5;"
            + " pace=off; overlap=on; last=int2",
        Compression.builder()
            .optCodec(Codec.lowRank(4, Codec.Precision.INT8))
            .optEvery(8)
            .optFragments(2)
            .optDelay(3)
            .optAlone(5)
            .optDecay(0.5)
            .optPace(false)
            .optOverlap(true)
            .optLastExchange(Codec.lowPrecision(Codec.Precision.INT2)));
    assertBuilds("preset=dgc,momentum=0.5,warmup=3", Compression.builder().optDgc(0.5, 3));
  }

  @Test
  void everyPresetBuildsInAnyLocale() {
    Locale usual = Locale.getDefault();
    Locale.setDefault(Locale.forLanguageTag("tr"));
    try {
      for (Preset preset : Preset.values()) {
        assertBuilds(
            "participation=0.5; preset=" + preset,
            Compression.builder().optPreset(preset).optParticipation(0.5));
      }
    } finally {
      Locale.setDefault(usual);
    }
  }

  @Test
  void rulesKeepTheirOrderAndTheFirstCounts() {
    assertBuilds(
        "up[*bias]=int8; [size<100]=sign; down[size>=5000]=int8",
        Compression.builder()
            .addNameRule(Direction.UP, "*bias", int8)
            .addSizeRule(Direction.BOTH, 0, 99, sign)
            .addNameRule(Direction.UP, "*bias", sign)
            .addSizeRule(Direction.DOWN, 5000, Long.MAX_VALUE, int8));
  }

  @Test
  void mistakesAreNamedWithTheChoices() {
    assertRefused(
        GradwireException.class,
        "\"adam\" is not a preset. The choices are sgd, qsgd, diana",
        () -> Compression.parse("preset=Adam"));
    assertRefused(GradwireException.class, "empty", () -> Compression.parse(""));
    assertRefused(
        GradwireException.class,
        "a memory needs a bound",
        () -> Compression.builder().optUplink(sign).optMemory(true).build());
    assertRefused(
        IllegalArgumentException.class,
        "a pattern cannot hold",
        () -> Compression.builder().addNameRule(Direction.UP, "a]=sign; [b", sign));
  }

  private static void assertBuilds(String spec, Compression.Builder builder) {
    assertEquals(Compression.parse(spec), builder.build());
  }
}
