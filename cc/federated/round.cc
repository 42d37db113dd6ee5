#include "cc/federated/round.h"

#include <ATen/ops/empty.h>
#include <sys/mman.h>

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/pages.h"
#include "cc/base/status_macros.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/federated/window.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_layout.h"
#include "proto/compressed.pb.h"

namespace gradwire {
namespace {

// Two clients upload at once if together they need no more than the model's bytes, or these.
constexpr size_t kSmallUploads = 16 << 20;
constexpr size_t kMostDownloads = 8;
// More than a segment needs besides its plain values.
constexpr size_t kSegmentOverhead = 128;
constexpr size_t kAlignment = 64;
constexpr const char* kAccepted = "accepted";

// Unlike malloc's, this memory goes back to the system when it is freed.
std::shared_ptr<char> MapPages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  PreferHugePages(pages, bytes);
  return {static_cast<char*>(pages), [bytes](char* start) { munmap(start, bytes); }};
}

proto::ClientReply Wait() {
  proto::ClientReply reply;
  reply.set_wait(true);
  return reply;
}

}  // namespace

Round::Round(const Context& context, int64_t number, int64_t attempt, uint64_t nonce,
             absl::Time deadline)
    : context_(context), deadline_(deadline), clients_(context.schedule.Draw(number, attempt)) {
  ticket_.set_round(number);
  ticket_.set_nonce(nonce);
  for (const int64_t client : clients_)
    seats_[client].rate = context.schedule.RateOf(number, client);
}

bool Round::Takes(const proto::ClientRequest& request) const {
  if (request.has_poll()) return true;
  const auto seat = seats_.find(request.client());
  return request.ticket().round() == ticket_.round() &&
         request.ticket().nonce() == ticket_.nonce() && seat != seats_.end() &&
         seat->second.assigned && (!IsComplete() || !seat->second.outcome.empty());
}

absl::StatusOr<proto::ClientReply> Round::Handle(const proto::ClientRequest& request,
                                                 absl::Time now, bool use_threads) {
  const int64_t client = request.client();
  if (request.has_poll()) return Assign(client, request.poll());
  if (const std::string& outcome = seats_.at(client).outcome; !outcome.empty()) {
    if (request.has_upload()) context_.report.set_repeated(context_.report.repeated() + 1);
    return absl::AlreadyExistsError(
        absl::StrCat("client ", client, " has had its say in this round: ", outcome));
  }
  if (request.has_download()) return Download(client, request.download().first_segment(), now);
  if (request.has_upload()) return Upload(client, request.upload(), now, use_threads);
  if (!request.has_decline()) return Invalid("the request is of no kind that this server knows");
  Close(client, "declined");
  return proto::ClientReply();
}

void Round::Finish() {
  last_room_.reset();
  proto::RoundReport& report = context_.report;
  report.set_round(ticket_.round());
  report.set_accepted(accepted_);
  const bool fair = context_.model.WasFair();
  report.set_applied(fair && accepted_ >= context_.schedule.settings().quorum());
  if (!fair) {
    report.add_warnings(absl::StrCat(
        "Round ", ticket_.round(),
        " refused changes that most of its clients showed to be usual, so it is run again."));
  }
  report.applied() ? context_.model.Apply(ticket_.round()) : context_.model.Discard();
  report.set_coverage(context_.model.Coverage());
  for (const auto& [id, seat] : seats_) {
    proto::RoundReport::Client& client = *report.add_clients();
    client.set_id(id);
    client.set_rate(seat.rate);
    client.set_outcome(seat.outcome.empty() ? "absent" : seat.outcome);
    client.set_samples(seat.samples);
  }
}

// Null if all the turns are taken. One that has stalled goes to whoever asks next.
Round::Turn* Round::TakeTurn(Turns& turns, int64_t client, absl::Time now) {
  if (const auto own = turns.find(client); own != turns.end()) return &own->second;
  while (!HasRoom(turns, client)) {
    const auto stalled =
        absl::c_find_if(turns, [&](const auto& each) { return HasStalled(each.second, now); });
    if (stalled == turns.end()) return nullptr;
    turns.erase(stalled);
  }
  const SubModel part(context_.layout, context_.schedule, ticket_.round(), client,
                      seats_.at(client).rate);
  return &turns.emplace(client, Turn{now, part}).first->second;
}

// A dead client's turn takes only a share of the time that is left, so however many die, and
// however short the round, some remains for the others.
bool Round::HasStalled(const Turn& turn, absl::Time now) const {
  return now - turn.last_progress >
         std::min(absl::Milliseconds(context_.schedule.settings().stall_millis()),
                  (deadline_ - turn.last_progress) / 3);
}

bool Round::HasRoom(const Turns& turns, int64_t client) const {
  if (&turns == &downloads_) return turns.size() < kMostDownloads;
  if (turns.size() != 1) return turns.empty();
  const size_t both =
      Limits(turns.begin()->second.part.rate()).second + Limits(seats_.at(client).rate).second;
  return both <= std::max(Limits(1).second, kSmallUploads);
}

absl::StatusOr<proto::ClientReply> Round::Assign(int64_t client,
                                                 const proto::ClientRequest::Poll& poll) {
  const double most = poll.has_max_rate() ? poll.max_rate() : 1;
  GRADWIRE_RETURN_IF_ERROR(CheckRate(most));
  const auto found = seats_.find(client);
  if (found == seats_.end() || !found->second.outcome.empty() || IsComplete()) return Wait();
  // A client that has restarted begins again.
  downloads_.erase(client);
  uploads_.erase(client);
  Seat& seat = found->second;
  seat.assigned = true;
  seat.rate = std::min(seat.rate, most);

  proto::ClientReply reply;
  proto::Assignment& assignment = *reply.mutable_assignment();
  *assignment.mutable_ticket() = ticket_;
  assignment.set_rate(seat.rate);
  assignment.set_learning_rate(context_.schedule.LearningRate(ticket_.round()));
  assignment.set_seed(context_.schedule.SeedOf(ticket_.round(), client));
  *assignment.mutable_model() = context_.layout.spec;
  for (size_t number = 0; number < context_.layout.tensors.size(); ++number) {
    GRADWIRE_ASSIGN_OR_RETURN(const ElementType type, ElementTypeOf(context_.model.TypeOf(number)));
    assignment.add_types(type.wire);
  }
  assignment.set_compression(context_.schedule.settings().compression());
  return reply;
}

absl::StatusOr<proto::ClientReply> Round::Download(int64_t client, uint64_t first, absl::Time now) {
  Turn* turn = TakeTurn(downloads_, client, now);
  if (turn == nullptr) return Wait();
  turn->last_progress = now;
  proto::ClientReply reply;
  size_t bytes = 0;
  for (size_t number = 0; number < context_.layout.tensors.size(); ++number) {
    const ModelLayout::Tensor& tensor = context_.layout.tensors[number];
    const size_t size = tensor.GoesDown() ? context_.layout.Size(tensor, turn->part.rate()) : 0;
    if (first >= SegmentCount(size)) {
      first -= SegmentCount(size);
      continue;
    }
    const Window window = turn->part.Of(tensor);
    const at::Tensor room = at::empty({static_cast<int64_t>(SegmentLength(size, 0))},
                                      HeldType(context_.model.TypeOf(number)));
    for (size_t index = std::exchange(first, 0); index < SegmentCount(size); ++index) {
      if (bytes >= kTransferBytes) return reply;
      const Reals cut = Reals(room).Part(0, SegmentLength(size, index));
      context_.model.Cut(number, window, index * kSegmentSize, cut);
      auto encoded = EncodeSegments(context_.codecs.Down(tensor, size), cut, {});
      if (!encoded)
        return AboutTensor(tensor.name, absl::FailedPreconditionError(
                                            "it is no longer finite, so training has diverged"));
      const size_t length = (*reply.add_segments() = std::move(encoded->front())).ByteSizeLong();
      bytes += length;
      context_.report.set_bytes_down(context_.report.bytes_down() + length);
    }
  }
  downloads_.erase(client);
  return reply;
}

absl::StatusOr<proto::ClientReply> Round::Upload(int64_t client,
                                                 const proto::ClientRequest::Upload& upload,
                                                 absl::Time now, bool use_threads) {
  Turn* turn = TakeTurn(uploads_, client, now);
  if (turn == nullptr) return Wait();
  proto::ClientReply reply;
  reply.set_next_segment(turn->reply.segments.size());
  // It asks for its turn, repeats itself, or has lost a turn and must begin again.
  if (upload.first_segment() != reply.next_segment() ||
      (upload.segments().empty() && !upload.last()))
    return reply;

  turn->last_progress = now;
  absl::Status status = Stage(upload, *turn);
  reply.set_next_segment(turn->reply.segments.size());
  if (status.ok() && !upload.last()) return reply;
  if (status.ok()) status = context_.model.Add(turn->part, std::move(turn->reply), use_threads);
  proto::RoundReport& report = context_.report;
  if (absl::IsOutOfRange(status)) report.set_not_finite(report.not_finite() + 1);
  if (absl::IsFailedPrecondition(status)) report.set_implausible(report.implausible() + 1);
  if (absl::IsInvalidArgument(status)) report.set_misshapen(report.misshapen() + 1);
  Close(client, status.ok() ? kAccepted : std::string(status.message()));
  if (!status.ok())
    return Invalid("the reply of client ", client, " is refused: ", status.message());
  seats_.at(client).samples = upload.samples();
  ++accepted_;
  return reply;
}

std::pair<size_t, size_t> Round::Limits(double rate) const {
  size_t most_segments = 0;
  size_t most_bytes = 0;
  for (size_t number = 0; number < context_.layout.tensors.size(); ++number) {
    const ModelLayout::Tensor& tensor = context_.layout.tensors[number];
    const size_t size = tensor.GoesUp() ? context_.layout.Size(tensor, rate) : 0;
    most_segments += SegmentCount(size);
    most_bytes += size * c10::elementSize(HeldType(context_.model.TypeOf(number))) +
                  SegmentCount(size) * kSegmentOverhead;
  }
  return {most_segments, most_bytes};
}

absl::Status Round::Stage(const proto::ClientRequest::Upload& upload, Turn& turn) {
  const auto [most_segments, most_bytes] = Limits(turn.part.rate());
  if (!turn.room) {
    // The system takes longer to give fresh pages than an upload takes to fill them.
    if (last_room_.use_count() != 1 || last_room_bytes_ != most_bytes + 1) {
      last_room_.reset();
      last_room_bytes_ = most_bytes + 1;
      last_room_ = MapPages(last_room_bytes_);
    }
    turn.room = last_room_;
  }
  for (const proto::Segment& each : upload.segments()) {
    char* const values = turn.room.get() + turn.bytes;
    const size_t length = each.ByteSizeLong();
    turn.bytes += (length + kAlignment - 1) / kAlignment * kAlignment;
    context_.report.set_bytes_up(context_.report.bytes_up() + length);
    if (turn.bytes > most_bytes || turn.reply.segments.size() == most_segments)
      return Invalid("it is larger than its sub-model");
    char* next = values;
    for (const absl::string_view chunk : each.values().Chunks()) next = absl::c_copy(chunk, next);
    turn.reply.segments.emplace_back(each).set_values(
        absl::MakeCordFromExternal({values, each.values().size()}, [room = turn.room] {}));
  }
  turn.reply.samples = upload.samples();
  turn.reply.labels.assign(upload.labels().begin(), upload.labels().end());
  return absl::OkStatus();
}

void Round::Close(int64_t client, std::string outcome) {
  seats_.at(client).outcome = std::move(outcome);
  ++closed_;
  downloads_.erase(client);
  uploads_.erase(client);
}

}  // namespace gradwire
