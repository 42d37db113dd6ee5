#include "cc/federated/buffered_round.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "cc/base/status_macros.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

// A round gives up after so many refusals for each reply that it wants.
constexpr int64_t kMostFailures = 10;

// A statistic is a measurement, so its change is from the model as it is now. What is misshapen is
// left for the model to refuse.
void TurnStatisticsIntoChanges(const RoundContext& context, const SubModel& part,
                               std::vector<proto::Segment>& segments) {
  size_t next = 0;
  for (size_t number = 0; number < context.layout.tensors.size(); ++number) {
    const ModelLayout::Tensor& tensor = context.layout.tensors[number];
    const size_t size = tensor.GoesUp() ? context.layout.Size(tensor, part.rate()) : 0;
    const size_t first = std::exchange(next, next + SegmentCount(size));
    if (tensor.role != ModelLayout::Role::STATISTIC || next > segments.size()) continue;
    const at::Tensor both =
        at::empty({2, static_cast<int64_t>(size)}, HeldType(context.model.TypeOf(number)));
    const Reals own = Reals(both).Part(0, size);
    const Reals global = Reals(both).Part(size, size);
    context.model.Cut(number, part.Of(tensor), 0, global);
    for (size_t i = 0; i < SegmentCount(size); ++i) {
      if (!CheckSegment(segments[first + i], SegmentLength(size, i)).ok()) return;
      CopySegment(segments[first + i], SegmentOf(own, i));
      AddReals(SegmentOf(own, i), -1, SegmentOf(global, i), SegmentOf(own, i));
      segments[first + i] = CopiedSegment(SegmentOf(own, i));
    }
  }
}

}  // namespace

void BufferedRound::Begin(Start start) {
  // Nobody could reply between the rounds, so that time does not count.
  for (auto& [client, expiry] : expiries_) expiry += start.now - now_;
  now_ = start.now;
  if (std::exchange(last_number_, start.number) != start.number) serial_ = 0;
  start.clients.clear();
  Round::Begin(std::move(start));
  FillSeats();
}

// No client has two seats in one round.
void BufferedRound::FillSeats() {
  const proto::Federation& settings = context().settings();
  const int64_t most =
      std::min(settings.clients(), settings.concurrency() + kMostFailures * start().wanted);
  while (is_open() && tally().accepted < start().wanted &&
         static_cast<int64_t>(unclosed()) < settings.concurrency() &&
         static_cast<int64_t>(seats().size()) < most) {
    const int64_t client = context().schedule.DrawOne(start().number, serial_++);
    if (HasSeat(client)) continue;
    Open(client);
    seats().at(client).ticket.set_nonce(start().nonce + serial_);
    expiries_[client] = now_ + std::min(absl::Milliseconds(settings.stall_millis()),
                                        absl::Milliseconds(settings.deadline_millis()) / 3);
  }
}

bool BufferedRound::Takes(const proto::ClientRequest& request) const {
  if (request.has_poll()) return is_open();
  const Seat* seat = SeatOf(request);
  return seat != nullptr && seat->assigned;
}

absl::StatusOr<proto::ClientReply> BufferedRound::Handle(const proto::ClientRequest& request,
                                                         absl::Time now, bool use_threads) {
  if (is_open()) now_ = now;
  // Its reply is for the next round.
  if (request.has_upload() && (!is_open() || IsComplete()) &&
      seats().at(request.client()).outcome.empty())
    return WaitReply();
  absl::StatusOr<proto::ClientReply> reply = Round::Handle(request, now, use_threads);
  FillSeats();
  return reply;
}

absl::StatusOr<proto::ClientReply> BufferedRound::Poll(int64_t client, Seat& seat,
                                                       double max_rate) {
  if (!seat.outcome.empty()) return WaitReply();
  seat.ticket.set_round(start().number);
  expiries_[client] = now_ + absl::Milliseconds(context().settings().deadline_millis());
  GRADWIRE_ASSIGN_OR_RETURN(proto::ClientReply reply, Round::Poll(client, seat, max_rate));
  reply.mutable_assignment()->set_whole_statistics(true);
  return reply;
}

absl::Status BufferedRound::Accept(int64_t client, const Seat& seat,
                                   std::vector<proto::Segment> segments,
                                   const proto::ClientRequest::Upload& last, bool use_threads) {
  TurnStatisticsIntoChanges(context(), PartOf(client, seat), segments);
  return Round::Accept(client, seat, std::move(segments), last, use_threads);
}

void BufferedRound::Tick(absl::Time now) {
  now_ = now;
  for (auto each = expiries_.begin(); each != expiries_.end();) {
    const bool has_expired = each->second <= now && seats().at(each->first).outcome.empty();
    if (has_expired) Unseat(each->first);
    each = has_expired ? expiries_.erase(each) : std::next(each);
  }
  FillSeats();
}

// Only those that have begun keep their seats, so that a resumed run draws what this one would.
Round::Tally BufferedRound::Finish() {
  for (auto each = expiries_.begin(); each != expiries_.end();) {
    const Seat& seat = seats().at(each->first);
    const bool stays = seat.assigned && seat.outcome.empty();
    if (!seat.outcome.empty()) List(each->first);
    if (!stays) Unseat(each->first);
    each = stays ? std::next(each) : expiries_.erase(each);
  }
  return End();
}

void BufferedRound::Abandon() {
  expiries_.clear();
  Round::Abandon();
}

}  // namespace gradwire
