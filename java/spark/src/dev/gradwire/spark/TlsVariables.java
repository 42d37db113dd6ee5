package dev.gradwire.spark;

import dev.gradwire.Cluster;
import java.io.Serializable;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Locale;
import java.util.Set;

/**
 * The driver's {@code GRADWIRE_TLS_} variables. Spark gives executors none of the driver's
 * environment, so without these a job would send in the clear where its user had asked for TLS.
 */
final class TlsVariables implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final String PREFIX = "GRADWIRE_TLS_";

  private final HashMap<String, String> onDriver = new HashMap<>(System.getenv());

  TlsVariables() {
    onDriver.keySet().removeIf(name -> !name.startsWith(PREFIX));
  }

  /** Runs on an executor, whose own value of a variable comes first. */
  void applyTo(Cluster.Builder cluster) {
    cluster
        .optTls(Path.of(get("CA")))
        .optCertificate(Path.of(get("CERT")), Path.of(get("KEY")), isMutual())
        .optServerName(get("NAME"));
  }

  /** Takes the words that any other worker does. */
  private boolean isMutual() {
    String word = get("MUTUAL").toLowerCase(Locale.ROOT);
    boolean mutual = Set.of("true", "t", "yes", "y", "1").contains(word);
    if (!mutual && !Set.of("", "false", "f", "no", "n", "0").contains(word)) {
      throw new IllegalArgumentException(PREFIX + "MUTUAL must be true or false");
    }
    return mutual;
  }

  /**
   * Returns the empty string, which a cluster takes for no setting, if neither has the variable.
   */
  private String get(String suffix) {
    String own = System.getenv().getOrDefault(PREFIX + suffix, "").strip();
    return own.isEmpty() ? onDriver.getOrDefault(PREFIX + suffix, "").strip() : own;
  }
}
