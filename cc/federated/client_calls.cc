#include "cc/federated/client_calls.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <future>

#include "absl/strings/str_cat.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/running_clock.h"
#include "cc/base/status_macros.h"
#include "cc/codec/decoding.h"
#include "cc/codec/segment.h"
#include "cc/federated/global_model.h"
#include "cc/federated/transfer.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

absl::Status Interrupted() {
  return absl::CancelledError("the client was interrupted while it waited");
}

}  // namespace

// A call that may be held takes a thread of its own, so that this one can be interrupted.
absl::StatusOr<proto::ClientReply> ClientCalls::CallOnce(
    const proto::ClientRequest& request) const {
  if (request.hold_millis() == 0 || !options_.interrupted) return (*link_)(request);
  const auto call = std::make_shared<std::packaged_task<absl::StatusOr<proto::ClientReply>()>>(
      [link = link_, request] { return (*link)(request); });
  std::future<absl::StatusOr<proto::ClientReply>> reply = call->get_future();
  Env::System().Spawn([call] { (*call)(); });
  while (reply.wait_for(absl::ToChronoMilliseconds(RunningClock::kTick)) !=
         std::future_status::ready) {
    if (options_.interrupted()) return Interrupted();
  }
  return reply.get();
}

absl::StatusOr<proto::ClientReply> ClientCalls::Ask(proto::ClientRequest& request,
                                                    bool wait) const {
  request.set_protocol(kFederatedProtocol);
  request.set_client(options_.id);
  // One that has lost its turn asks for another with empty hands.
  const bool waits = wait && request.upload().segments().empty();
  const auto hold = static_cast<uint32_t>(waits ? absl::ToInt64Milliseconds(kLongestHold) : 0);
  request.set_hold_millis(options_.interrupted ? 0 : hold);
  // A call may rightly take long, but a sleep of this machine leaves half of the patience.
  RunningClock clock(Env::System(), options_.patience / 2);
  absl::Time last_contact = clock.Now();
  bool was_in_contact = true;
  for (absl::Duration pause = absl::Milliseconds(2);;
       pause = std::min(2 * pause, options_.poll_interval)) {
    absl::StatusOr<proto::ClientReply> reply = CallOnce(request);
    if (reply.ok() ? !reply->wait() || !waits : !absl::IsUnavailable(reply.status())) return reply;
    // A call that the server may have held was contact until it failed.
    if (reply.ok() || (was_in_contact && request.hold_millis() > 0)) last_contact = clock.Now();
    was_in_contact = reply.ok();
    request.set_hold_millis(hold);
    if (!reply.ok() && clock.Now() - last_contact >= options_.patience)
      return Annotate(absl::StrCat("the server could not be reached for ",
                                   absl::FormatDuration(options_.patience)),
                      reply.status());
    if (options_.interrupted && options_.interrupted()) return Interrupted();
    Env::System().Sleep(pause);
  }
}

absl::StatusOr<TensorMap> ClientCalls::Download(const proto::Assignment& assignment,
                                                const ModelLayout& layout) const {
  proto::ClientRequest request = About(assignment.ticket());
  proto::ClientReply reply;
  int used = 0;
  TensorMap tensors;
  for (int number = 0; number < assignment.types_size(); ++number) {
    const ModelLayout::Tensor& tensor = layout.tensors[number];
    if (!tensor.GoesDown()) continue;
    GRADWIRE_ASSIGN_OR_RETURN(const ElementType type,
                              ElementTypeFromWire(assignment.types(number)));
    const at::Tensor values =
        at::empty(layout.Shape(tensor, assignment.rate()), HeldType(type.scalar));
    for (size_t index = 0; index < SegmentCount(values.numel()); ++index) {
      if (used == reply.segments_size()) {
        request.mutable_download()->set_first_segment(request.download().first_segment() +
                                                      std::exchange(used, 0));
        GRADWIRE_ASSIGN_OR_RETURN(reply, Ask(request));
        if (reply.segments().empty())
          return absl::InternalError("the server has sent too little of the model");
      }
      GRADWIRE_RETURN_IF_ERROR(AboutTensor(
          tensor.name, CheckSegment(reply.segments(used), SegmentLength(values.numel(), index))));
      CopySegment(reply.segments(used++), SegmentOf(Reals(values), index));
    }
    tensors[tensor.name] = values;
  }
  return tensors;
}

absl::Status ClientCalls::Upload(const proto::Ticket& ticket,
                                 absl::Span<const proto::Segment> segments,
                                 const proto::ClientRequest::Upload& ending) const {
  proto::ClientRequest request = About(ticket);
  proto::ClientRequest::Upload& upload = *request.mutable_upload();
  const auto fill = [&](size_t next) {
    upload.set_first_segment(next);
    for (size_t bytes = 0; next < segments.size() && bytes < kTransferBytes; ++next)
      bytes += (*upload.add_segments() = segments[next]).ByteSizeLong();
    if (next < segments.size()) return;
    upload.MergeFrom(ending);
    upload.set_last(true);
  };
  size_t bytes = 0;
  for (const proto::Segment& each : segments) bytes += each.ByteSizeLong();
  if (bytes <= kSmallReplyBytes) fill(0);
  while (true) {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::ClientReply reply, Ask(request));
    if (!reply.wait() && upload.last() && reply.next_segment() == segments.size())
      return absl::OkStatus();
    upload.Clear();
    if (reply.next_segment() > segments.size())
      return absl::InternalError("the server wants a segment that does not exist");
    if (!reply.wait()) fill(reply.next_segment());
  }
}

absl::Status ClientCalls::Decline(const proto::Ticket& ticket) const {
  proto::ClientRequest request = About(ticket);
  request.mutable_decline();
  const absl::Status status = Ask(request).status();
  return IsOver(status) ? absl::OkStatus() : status;
}

}  // namespace gradwire
