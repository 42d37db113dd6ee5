#include "cc/federated/evaluation_round.h"

#include <cmath>
#include <cstddef>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

constexpr size_t kMostMetrics = 100;
constexpr size_t kLongestName = 100;

absl::Status Check(const proto::ClientRequest::Evaluation& evaluation) {
  GRADWIRE_RETURN_IF_ERROR(CheckSamples(evaluation.samples()));
  if (evaluation.metrics().size() > kMostMetrics)
    return Invalid("it has more than ", kMostMetrics, " metrics");
  for (const auto& [name, value] : evaluation.metrics()) {
    if (name.empty() || name.size() > kLongestName)
      return Invalid("a metric's name must have from 1 to ", kLongestName, " bytes");
    if (std::isnan(value) || std::abs(value) > kLargestValue)
      return Invalid("its metric ", Quoted(name), " is a NaN, an infinity or above 10^18");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<proto::ClientReply> EvaluationRound::Poll(int64_t client, Seat& seat,
                                                         double max_rate) {
  GRADWIRE_ASSIGN_OR_RETURN(proto::ClientReply reply, Round::Poll(client, seat, max_rate));
  if (reply.has_assignment()) reply.mutable_assignment()->set_is_evaluation(true);
  return reply;
}

absl::StatusOr<proto::ClientReply> EvaluationRound::Handle(const proto::ClientRequest& request,
                                                           absl::Time now, bool use_threads) {
  const int64_t client = request.client();
  if (request.has_upload()) return Invalid("an evaluation takes no change to the weights");
  if (!request.has_evaluation() || !seats().at(client).outcome.empty())
    return Round::Handle(request, now, use_threads);
  const proto::ClientRequest::Evaluation& evaluation = request.evaluation();
  const absl::Status status = Check(evaluation);
  Close(client, status.ok() ? kAccepted : std::string(status.message()));
  if (!status.ok()) return Refusal(client, status);
  seats().at(client).samples = evaluation.samples();
  ++tally().accepted;
  const auto samples = static_cast<double>(evaluation.samples());
  for (const auto& [name, value] : evaluation.metrics()) {
    means_[name].sum += samples * value;
    means_[name].samples += samples;
  }
  return proto::ClientReply();
}

proto::EvaluationReport EvaluationRound::Report() {
  proto::EvaluationReport report;
  report.set_round(start().number);
  report.set_accepted(Finish().accepted);
  *report.mutable_clients() = context().report.clients();
  for (const proto::RoundReport::Client& each : report.clients())
    report.set_samples(report.samples() + each.samples());
  for (const auto& [name, mean] : means_)
    (*report.mutable_metrics())[name] = mean.sum / mean.samples;
  return report;
}

}  // namespace gradwire
