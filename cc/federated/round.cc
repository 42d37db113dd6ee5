#include "cc/federated/round.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/element_type.h"

namespace gradwire {

void Round::Begin(Start start) {
  start_ = std::move(start);
  is_open_ = true;
  turns_.set_deadline(start_.deadline);
  for (const int64_t client : start_.clients) Open(client);
}

void Round::Open(int64_t client) {
  Seat& seat = seats_[client];
  seat.ticket.set_round(start_.number);
  seat.ticket.set_nonce(start_.nonce);
  seat.rate = context_.schedule.RateOf(start_.number, client);
  ++unclosed_;
  Call(client);
}

void Round::Close(int64_t client, std::string outcome) {
  if (std::exchange(seats_.at(client).outcome, std::move(outcome)).empty()) --unclosed_;
  turns_.End(client);
}

void Round::Unseat(int64_t client) {
  Close(client, "absent");
  seats_.erase(client);
}

const Round::Seat* Round::SeatOf(const proto::ClientRequest& request) const {
  const auto found = seats_.find(request.client());
  if (found == seats_.end()) return nullptr;
  const Seat& seat = found->second;
  return request.ticket().round() == seat.ticket.round() &&
                 request.ticket().nonce() == seat.ticket.nonce()
             ? &seat
             : nullptr;
}

bool Round::Takes(const proto::ClientRequest& request) const {
  if (request.has_poll()) return is_open_;
  const Seat* seat = SeatOf(request);
  return seat != nullptr && seat->assigned && (!IsComplete() || !seat->outcome.empty());
}

absl::StatusOr<proto::ClientReply> Round::Handle(const proto::ClientRequest& request,
                                                 absl::Time now, bool use_threads) {
  const int64_t client = request.client();
  if (request.has_poll()) {
    const double most = request.poll().has_max_rate() ? request.poll().max_rate() : 1;
    GRADWIRE_RETURN_IF_ERROR(CheckRate(most));
    return HasSeat(client) && !IsComplete() ? Poll(client, seats_.at(client), most) : WaitReply();
  }
  const Seat& seat = seats_.at(client);
  if (!seat.outcome.empty()) {
    if (request.has_upload()) context_.report.set_repeated(context_.report.repeated() + 1);
    return absl::AlreadyExistsError(
        absl::StrCat("client ", client, " has had its say in this round: ", seat.outcome));
  }
  if (request.has_download())
    return turns_.Download(
        client, [&] { return PartOf(client, seat); }, request.download().first_segment(), now);
  if (request.has_upload()) return Upload(client, request.upload(), now, use_threads);
  if (!request.has_decline()) return Invalid("the request is of no kind that this round knows");
  Close(client, "declined");
  return proto::ClientReply();
}

absl::StatusOr<proto::ClientReply> Round::Poll(int64_t client, Seat& seat, double max_rate) {
  if (!seat.outcome.empty()) return WaitReply();
  seat.rate = std::min(seat.rate, max_rate);
  return Assign(client, seat);
}

absl::StatusOr<proto::ClientReply> Round::Assign(int64_t client, Seat& seat) {
  // A client that has restarted begins again.
  turns_.End(client);
  seat.assigned = true;
  const proto::Federation& settings = context_.settings();
  proto::ClientReply reply;
  proto::Assignment& assignment = *reply.mutable_assignment();
  *assignment.mutable_ticket() = seat.ticket;
  assignment.set_rate(seat.rate);
  assignment.set_learning_rate(context_.schedule.LearningRate(seat.ticket.round()));
  assignment.set_seed(context_.schedule.SeedOf(seat.ticket.round(), client));
  *assignment.mutable_model() = context_.layout.spec;
  for (size_t number = 0; number < context_.layout.tensors.size(); ++number) {
    GRADWIRE_ASSIGN_OR_RETURN(const ElementType type, ElementTypeOf(context_.model.TypeOf(number)));
    assignment.add_types(type.wire);
  }
  assignment.set_compression(settings.compression());
  assignment.set_proximal(settings.proximal());
  proto::Federation& placement = *assignment.mutable_placement();
  placement.set_clients(1);
  placement.set_scheme(settings.scheme());
  placement.set_stride(settings.stride());
  placement.set_seed(settings.seed());
  return reply;
}

absl::Status Round::Refusal(int64_t client, const absl::Status& why) {
  return Invalid("the reply of client ", client, " is refused: ", why.message());
}

SubModel Round::PartOf(int64_t client, const Seat& seat) const {
  return {context_.layout, context_.schedule, seat.ticket.round(), client, seat.rate};
}

absl::StatusOr<proto::ClientReply> Round::Upload(int64_t client,
                                                 const proto::ClientRequest::Upload& upload,
                                                 absl::Time now, bool use_threads) {
  Seat& seat = seats_.at(client);
  absl::StatusOr<Turns::Progress> progress = turns_.Upload(client, LimitsOf(client), upload, now);
  absl::Status status = progress.status();
  if (status.ok()) {
    std::optional<std::vector<proto::Segment>>& segments = progress->segments;
    if (!segments) return progress->reply;
    status = Accept(client, seat, *std::move(segments), upload, use_threads);
  }
  proto::RoundReport& report = context_.report;
  if (absl::IsOutOfRange(status)) report.set_not_finite(report.not_finite() + 1);
  if (absl::IsFailedPrecondition(status)) report.set_implausible(report.implausible() + 1);
  if (absl::IsInvalidArgument(status)) report.set_misshapen(report.misshapen() + 1);
  Close(client, status.ok() ? kAccepted : std::string(status.message()));
  if (!status.ok()) return Refusal(client, status);
  seat.samples = upload.samples();
  return progress->reply;
}

absl::Status Round::Accept(int64_t client, const Seat& seat, std::vector<proto::Segment> segments,
                           const proto::ClientRequest::Upload& last, bool use_threads) {
  Terms terms{start_.private_norm};
  terms.is_judged = !start_.private_norm;
  if (context_.settings().has_max_change_norm())
    terms.max_norm = context_.settings().max_change_norm();
  // As in FedBuff. Only a buffered round has seats from earlier ones.
  terms.discount = 1 / std::sqrt(1 + start_.number - seat.ticket.round());
  GRADWIRE_ASSIGN_OR_RETURN(
      const bool is_unclipped,
      context_.model.Add(
          PartOf(client, seat),
          {std::move(segments), last.samples(), {last.labels().begin(), last.labels().end()}},
          terms, use_threads));
  ++tally_.accepted;
  tally_.unclipped += is_unclipped ? 1 : 0;
  return absl::OkStatus();
}

void Round::List(int64_t client) const {
  const Seat& seat = seats_.at(client);
  proto::RoundReport::Client& listed = *context_.report.add_clients();
  listed.set_id(client);
  listed.set_rate(seat.rate);
  listed.set_outcome(seat.outcome.empty() ? "absent" : seat.outcome);
  listed.set_samples(seat.samples);
  listed.set_staleness(start_.number - seat.ticket.round());
}

Round::Tally Round::Finish() {
  for (const auto& [client, seat] : seats_) List(client);
  const Tally tally = tally_;
  Abandon();
  return tally;
}

void Round::Abandon() {
  while (!seats_.empty()) Unseat(seats_.begin()->first);
  End();
}

Round::Tally Round::End() {
  is_open_ = false;
  called_.clear();
  turns_.Rest();
  return std::exchange(tally_, {});
}

}  // namespace gradwire
