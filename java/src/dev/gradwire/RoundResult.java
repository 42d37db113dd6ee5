package dev.gradwire;

import dev.gradwire.internal.jni.Native;
import dev.gradwire.proto.RoundReport;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** What happened in one federated round. Immutable. */
public final class RoundResult {
  private final RoundReport report;

  RoundResult(RoundReport report) {
    this.report = report;
  }

  /**
   * Returns the round's number.
   *
   * @return from 0
   */
  public long getRound() {
    return report.getRound();
  }

  /**
   * Returns whether it had its quorum. If not, nothing has changed, and its number comes again.
   *
   * @return whether the model has moved
   */
  public boolean isApplied() {
    return report.getApplied();
  }

  /**
   * Returns what came of each client that was drawn.
   *
   * @return by its number: "accepted", "absent", "declined", or why its reply was refused
   */
  public Map<Long, String> getOutcomes() {
    return outcomesOf(report.getClientsList());
  }

  static Map<Long, String> outcomesOf(List<RoundReport.Client> clients) {
    Map<Long, String> outcomes = new TreeMap<>();
    clients.forEach(each -> outcomes.put(each.getId(), each.getOutcome()));
    return outcomes;
  }

  /**
   * Returns the replies that were late, repeated, misshapen, not finite or implausible.
   *
   * @return their number since the round before
   */
  public long getRefused() {
    return report.getLate()
        + report.getRepeated()
        + report.getMisshapen()
        + report.getNotFinite()
        + report.getImplausible();
  }

  /**
   * Returns what was sent to all clients together.
   *
   * @return the bytes of the encoded tensors
   */
  public long getBytesDown() {
    return report.getBytesDown();
  }

  /**
   * Returns what they sent back.
   *
   * @return the bytes of the encoded tensors
   */
  public long getBytesUp() {
    return report.getBytesUp();
  }

  /**
   * Returns the share of the weights that any round has trained so far.
   *
   * @return from 0 to 1
   */
  public double getCoverage() {
    return report.getCoverage();
  }

  /**
   * Returns the secure sums that the server has uncovered.
   *
   * @return the number of clients in each
   */
  public List<Long> getSecureSums() {
    return report.getSumsList();
  }

  /**
   * Returns how much of the privacy budget all rounds so far have spent.
   *
   * @return epsilon, at the options' delta. It is infinite without differential privacy.
   */
  public double getEpsilon() {
    return report.hasPrivacy() ? report.getPrivacy().getEpsilon() : Double.POSITIVE_INFINITY;
  }

  /**
   * Returns the norm that differential privacy has clipped this round's changes to.
   *
   * @return infinite without it
   */
  public double getClipNorm() {
    return report.hasPrivacy() ? report.getPrivacy().getClipNorm() : Double.POSITIVE_INFINITY;
  }

  @Override
  public String toString() {
    return Native.text(Native.roundText(report.toByteArray()));
  }
}
