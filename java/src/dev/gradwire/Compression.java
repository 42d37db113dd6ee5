package dev.gradwire;

import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;

/**
 * What a run sends between workers and shards, and how.
 *
 * <pre>{@code
 * Compression.parse("up=topk:0.01; down=int8");
 * Compression.builder()
 *     .optUplink(Codec.topK(0.01, FP32))
 *     .optDownlink(Codec.lowPrecision(INT8))
 *     .build();
 * }</pre>
 *
 * <p>Immutable.
 */
public final class Compression {
  /** A published algorithm. Each but DGC uses {@code qsgd:4}, unless it is given a codec. */
  public enum Preset {
    /** Exact in both directions. */
    SGD,
    /** A compressed uplink. */
    QSGD,
    /** A compressed uplink with a memory. */
    DIANA,
    /** Both directions compressed. */
    BIQSGD,
    /** Both directions compressed, with an uplink memory. */
    ARTEMIS,
    /** Both directions compressed, with error feedback in both. */
    DOUBLESQUEEZE,
    /** Artemis, with error feedback on the downlink. */
    DORE,
    /** Diana, with a compressed model as the downlink. */
    MCM,
    /** MCM, with another random draw for each worker. */
    RANDMCM,
    /** Deep Gradient Compression: top-k with its own momentum, and a warm-up. */
    DGC
  }

  /** What workers compress. */
  public enum Send {
    /** Their gradients. The shards run the optimizer. */
    GRADIENT,
    /** The change that their own optimizer makes. */
    CHANGE
  }

  /** The directions that a rule applies to. */
  public enum Direction {
    /** From workers to shards. */
    UP,
    /** From shards to workers. */
    DOWN,
    /** Both, or those that the preset compresses. */
    BOTH
  }

  private final String spec;

  private Compression(String spec) {
    this.spec = spec;
  }

  /**
   * Reads a spec, in which case and spaces do not matter.
   *
   * @param spec such as {@code topk:0.01}, {@code up=sign; down=int8} or {@code preset=mcm}
   * @return the settings
   * @throws GradwireException naming the mistake and the choices
   */
  public static Compression parse(String spec) {
    Objects.requireNonNull(spec, "spec");
    NativeLoader.load();
    return new Compression(Native.text(Native.compressionSpec(Native.utf8(spec))));
  }

  /**
   * Returns the compression that has a cluster measure its link and its batches, and choose.
   *
   * @return the same as the spec {@code auto}
   */
  public static Compression auto() {
    return parse("auto");
  }

  /**
   * Returns a builder, whose directions are exact until it is told otherwise.
   *
   * @return a new builder
   */
  public static Builder builder() {
    return new Builder();
  }

  /** Returns a spec with every setting, as {@link #parse} reads it. */
  @Override
  public String toString() {
    return spec;
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Compression && spec.equals(((Compression) other).spec);
  }

  @Override
  public int hashCode() {
    return spec.hashCode();
  }

  /** Builds a {@link Compression}. */
  public static final class Builder {
    private final Map<String, String> settings = new LinkedHashMap<>();

    private Builder() {}

    /**
     * Sets the codec of both directions, or of those that the preset compresses.
     *
     * @param codec the codec
     * @return this builder
     */
    public Builder optCodec(Codec codec) {
      return set("", codec);
    }

    /**
     * Sets the codec from workers to shards.
     *
     * @param codec the codec
     * @return this builder
     */
    public Builder optUplink(Codec codec) {
      return set("up=", codec);
    }

    /**
     * Sets the codec from shards to workers.
     *
     * @param codec the codec
     * @return this builder
     */
    public Builder optDownlink(Codec codec) {
      return set("down=", codec);
    }

    /**
     * Gives some parameters another codec. The first rule that matches counts.
     *
     * @param direction where the rule applies
     * @param pattern of names such as {@code 02Linear_bias}, in which {@code *} is any text
     * @param codec the codec
     * @return this builder
     */
    public Builder addNameRule(Direction direction, String pattern, Codec codec) {
      if (pattern.chars().anyMatch(each -> ";,[]<>".indexOf(each) >= 0)) {
        throw new IllegalArgumentException(
            "a pattern cannot hold any of ;,[]<> but was given " + pattern);
      }
      return addRule(direction, pattern, codec);
    }

    /**
     * Gives parameters of some sizes another codec. The first rule that matches counts.
     *
     * @param direction where the rule applies
     * @param least the fewest elements
     * @param most the most elements, or {@code Long.MAX_VALUE}
     * @param codec the codec
     * @return this builder
     */
    public Builder addSizeRule(Direction direction, long least, long most, Codec codec) {
      return addRule(
          direction, "size>=" + least + (most == Long.MAX_VALUE ? "" : ",size<=" + most), codec);
    }

    /**
     * Starts from a published algorithm.
     *
     * @param preset the algorithm
     * @return this builder
     */
    public Builder optPreset(Preset preset) {
      return set("preset=", preset);
    }

    /**
     * Chooses Deep Gradient Compression, whose momentum takes the place of the optimizer's.
     *
     * @param momentum 0.9 in the preset
     * @param warmUpSteps over which top-k comes down from a quarter; 100 in the preset
     * @return this builder
     */
    public Builder optDgc(double momentum, long warmUpSteps) {
      return set("preset=", "dgc,momentum=" + momentum + ",warmup=" + warmUpSteps);
    }

    /**
     * Sets what workers compress.
     *
     * @param send by default the change for a biased uplink, and otherwise the gradient
     * @return this builder
     */
    public Builder optSend(Send send) {
      return set("send=", send);
    }

    /**
     * Turns error feedback on or off. By default biased codecs have it.
     *
     * @param direction where
     * @param on whether
     * @return this builder
     */
    public Builder optErrorFeedback(Direction direction, boolean on) {
      return set(
          direction == Direction.BOTH ? "feedback=" : direction + "_feedback=", on ? "on" : "off");
    }

    /**
     * Has the uplink send the difference from a memory.
     *
     * @param on whether; false by default
     * @return this builder
     */
    public Builder optMemory(boolean on) {
      return set("memory=", on ? "on" : "off");
    }

    /**
     * Has the downlink compress the model, and not its change.
     *
     * @param drawForEach whether each worker gets a random draw of its own
     * @return this builder
     */
    public Builder optModelDownlink(boolean drawForEach) {
      return set("downlink=", drawForEach ? "models" : "model");
    }

    /**
     * Sets the chance that a worker sends its gradient in a step.
     *
     * @param chance above 0 and at most 1, which is the default
     * @return this builder
     */
    public Builder optParticipation(double chance) {
      return set("participation=", chance);
    }

    /**
     * Ends training with the mean of the weights (Polyak-Ruppert averaging).
     *
     * @param step the first step to count, from 0
     * @return this builder
     */
    public Builder optAverageFrom(long step) {
      return set("average=", step);
    }

    /**
     * Has each worker take several steps alone, after which their changes are averaged.
     *
     * @param steps at least 1
     * @return this builder
     */
    public Builder optEvery(long steps) {
      return set("every=", steps);
    }

    /**
     * Cuts the model into fragments, which local steps exchange in turn.
     *
     * @param fragments a number that divides that of the local steps
     * @return this builder
     */
    public Builder optFragments(long fragments) {
      return set("fragments=", fragments);
    }

    /**
     * Lets local steps go on during an exchange, and merges its result later.
     *
     * @param steps at most those from one exchange to the next
     * @return this builder
     */
    public Builder optDelay(long steps) {
      return set("delay=", steps);
    }

    /**
     * Lets local steps begin no exchange at first.
     *
     * @param steps how many first steps each worker takes alone
     * @return this builder
     */
    public Builder optAlone(long steps) {
      return set("alone=", steps);
    }

    /**
     * Shrinks what a worker has not sent, at each exchange.
     *
     * @param decay what that is multiplied by, from 0 to 1
     * @return this builder
     */
    public Builder optDecay(double decay) {
      return set("decay=", decay);
    }

    /**
     * Says whether workers that run an adaptive optimizer make up for their small batches.
     *
     * @param on true by default
     * @return this builder
     */
    public Builder optPace(boolean on) {
      return set("pace=", on ? "on" : "off");
    }

    /**
     * Says whether gradients are pushed during the backward pass, which changes no result.
     *
     * @param on false by default
     * @return this builder
     */
    public Builder optOverlap(boolean on) {
      return set("overlap=", on ? "on" : "off");
    }

    /**
     * Compresses the exchange that ends training, where workers send their changes.
     *
     * @param codec neither a random one nor one of low rank
     * @return this builder
     */
    public Builder optLastExchange(Codec codec) {
      return set("last=", codec);
    }

    /**
     * Returns the settings.
     *
     * @return the settings
     * @throws GradwireException if one is out of range, or they do not go together
     */
    public Compression build() {
      return parse(
          settings.isEmpty()
              ? "exact"
              : settings.entrySet().stream()
                  .map(each -> each.getKey() + each.getValue())
                  .collect(Collectors.joining("; ")));
    }

    private Builder addRule(Direction direction, String selector, Codec codec) {
      String prefix = direction == Direction.BOTH ? "" : direction.name();
      settings.putIfAbsent(prefix + '[' + selector + "]=", codec.toString());
      return this;
    }

    private Builder set(String key, Object value) {
      settings.put(key, value.toString());
      return this;
    }
  }
}
