#include "cc/federated/turns.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/pages.h"
#include "cc/base/status_macros.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

// Clients upload at once while together they need no more than the model's bytes, or these.
constexpr size_t kSmallUploads = 16 << 20;
constexpr size_t kMostTurns = 8;
// More than a segment needs besides its plain values.
constexpr size_t kSegmentOverhead = 128;
constexpr size_t kAlignment = 64;

// Unlike malloc's, this memory goes back to the system when it is freed.
std::shared_ptr<char> MapPages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  PreferHugePages(pages, bytes);
  return {static_cast<char*>(pages), [bytes](char* start) { munmap(start, bytes); }};
}

}  // namespace

void ReplyLimits::Add(size_t elements, size_t bytes_each) {
  segments += SegmentCount(elements);
  bytes += elements * bytes_each + SegmentCount(elements) * kSegmentOverhead;
}

Turns::Turns(const RoundContext& context)
    : context_(context), most_bytes_(std::max(LimitsAt(1).bytes, kSmallUploads)) {}

ReplyLimits Turns::LimitsAt(double rate) const {
  ReplyLimits limits;
  for (size_t number = 0; number < context_.layout.tensors.size(); ++number) {
    const ModelLayout::Tensor& tensor = context_.layout.tensors[number];
    if (tensor.GoesUp())
      limits.Add(context_.layout.Size(tensor, rate),
                 c10::elementSize(HeldType(context_.model.TypeOf(number))));
  }
  return limits;
}

// A dead client's turn takes only a share of the time that is left, so however many die, and
// however short the round, some remains for the others.
template <class Turn>
bool Turns::MakeRoom(std::map<int64_t, Turn>& turns, absl::Time now,
                     absl::FunctionRef<bool()> has_room) {
  const absl::Duration limit = absl::Milliseconds(context_.settings().stall_millis());
  while (turns.size() == kMostTurns || !has_room()) {
    const auto stalled = absl::c_find_if(turns, [&](const auto& each) {
      const absl::Time last = each.second.last_progress;
      return now - last > std::min(limit, (deadline_ - last) / 3);
    });
    if (stalled == turns.end()) return false;
    turns.erase(stalled);
  }
  return true;
}

bool Turns::HasRoomFor(const ReplyLimits& limits) const {
  size_t bytes = limits.bytes;
  for (const auto& [client, turn] : uploads_) bytes += turn.limits.bytes;
  return uploads_.empty() || bytes <= most_bytes_;
}

absl::StatusOr<proto::ClientReply> Turns::Download(int64_t client,
                                                   absl::FunctionRef<SubModel()> part,
                                                   uint64_t first, absl::Time now) {
  if (downloads_.count(client) == 0) {
    if (!MakeRoom(downloads_, now, [] { return true; })) return WaitReply();
    downloads_.emplace(client, Downloading{now, part()});
  }
  Downloading& turn = downloads_.at(client);
  turn.last_progress = now;
  proto::ClientReply reply;
  size_t bytes = 0;
  for (size_t number = 0; number < context_.layout.tensors.size(); ++number) {
    const ModelLayout::Tensor& tensor = context_.layout.tensors[number];
    const size_t size = tensor.GoesDown() ? context_.layout.Size(tensor, turn.part.rate()) : 0;
    if (first >= SegmentCount(size)) {
      first -= SegmentCount(size);
      continue;
    }
    if (turn.window.count(number) == 0) turn.window = {{number, turn.part.Of(tensor)}};
    const Window& window = turn.window.at(number);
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

absl::StatusOr<Turns::Progress> Turns::Upload(int64_t client, const ReplyLimits& limits,
                                              const proto::ClientRequest::Upload& upload,
                                              absl::Time now) {
  Progress progress;
  if (upload.first_segment() == 0 && upload.last() && uploads_.count(client) == 0) {
    Uploading whole{now, limits};
    for (const proto::Segment& each : upload.segments()) {
      GRADWIRE_RETURN_IF_ERROR(Count(each, whole));
      whole.segments.push_back(each);
    }
    progress.reply.set_next_segment(whole.segments.size());
    progress.segments = std::move(whole.segments);
    return progress;
  }
  if (uploads_.count(client) == 0 && !MakeRoom(uploads_, now, [&] { return HasRoomFor(limits); }))
    return Progress{WaitReply()};
  Uploading& turn = uploads_.try_emplace(client, Uploading{now, limits}).first->second;
  // Otherwise it asks for its turn, repeats itself, or has lost a turn and must begin again.
  const bool is_next = upload.first_segment() == turn.segments.size() &&
                       (!upload.segments().empty() || upload.last());
  if (is_next) {
    turn.last_progress = now;
    GRADWIRE_RETURN_IF_ERROR(Stage(upload, turn));
  }
  progress.reply.set_next_segment(turn.segments.size());
  if (is_next && upload.last())
    progress.segments = std::move(uploads_.extract(client).mapped().segments);
  return progress;
}

absl::Status Turns::Count(const proto::Segment& segment, Uploading& turn) const {
  const size_t length = segment.ByteSizeLong();
  turn.bytes += (length + kAlignment - 1) / kAlignment * kAlignment;
  context_.report.set_bytes_up(context_.report.bytes_up() + length);
  return turn.bytes > turn.limits.bytes || turn.segments.size() == turn.limits.segments
             ? Invalid("it is larger than its sub-model")
             : absl::OkStatus();
}

absl::Status Turns::Stage(const proto::ClientRequest::Upload& upload, Uploading& turn) {
  if (!turn.room) {
    // The system takes longer to give fresh pages than an upload takes to fill them.
    if (last_room_.use_count() != 1 || last_room_bytes_ != turn.limits.bytes + 1) {
      last_room_.reset();
      last_room_bytes_ = turn.limits.bytes + 1;
      last_room_ = MapPages(last_room_bytes_);
    }
    turn.room = last_room_;
  }
  for (const proto::Segment& each : upload.segments()) {
    char* const values = turn.room.get() + turn.bytes;
    GRADWIRE_RETURN_IF_ERROR(Count(each, turn));
    char* next = values;
    for (const absl::string_view chunk : each.values().Chunks()) next = absl::c_copy(chunk, next);
    turn.segments.emplace_back(each).set_values(
        absl::MakeCordFromExternal({values, each.values().size()}, [room = turn.room] {}));
  }
  return absl::OkStatus();
}

void Turns::End(int64_t client) {
  downloads_.erase(client);
  uploads_.erase(client);
}

}  // namespace gradwire
