package dev.gradwire;

import dev.gradwire.internal.jni.Native;
import dev.gradwire.proto.EvaluationReport;
import java.util.Map;
import java.util.TreeMap;

/** What federated clients have measured on their own data. Immutable. */
public final class EvaluationResult {
  private final EvaluationReport report;

  EvaluationResult(EvaluationReport report) {
    this.report = report;
  }

  /**
   * Returns the metrics.
   *
   * @return by name: the mean over the samples of the clients that reported it
   */
  public Map<String, Double> getMetrics() {
    return new TreeMap<>(report.getMetricsMap());
  }

  /**
   * Returns how many samples were measured.
   *
   * @return those of all clients together
   */
  public long getSamples() {
    return report.getSamples();
  }

  /**
   * Returns what came of each client that was drawn.
   *
   * @return as {@link RoundResult#getOutcomes} has it
   */
  public Map<Long, String> getOutcomes() {
    return RoundResult.outcomesOf(report.getClientsList());
  }

  @Override
  public String toString() {
    return Native.text(Native.evaluationText(report.toByteArray()));
  }
}
