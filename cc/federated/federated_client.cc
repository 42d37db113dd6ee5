#include "cc/federated/federated_client.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cstddef>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/running_clock.h"
#include "cc/base/status_macros.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/federated/global_model.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/transfer.h"
#include "cc/kernels/philox.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_layout.h"
#include "proto/compressed.pb.h"

namespace gradwire {
namespace {

using Role = ModelLayout::Role;

bool IsOver(const absl::Status& status) {
  return absl::IsAborted(status) || absl::IsAlreadyExists(status);
}

proto::ClientRequest About(const proto::Assignment& assignment) {
  proto::ClientRequest request;
  *request.mutable_ticket() = assignment.ticket();
  return request;
}

}  // namespace

absl::Status FederatedClient::Run(Trainer train) {
  while (true) {
    GRADWIRE_ASSIGN_OR_RETURN(std::optional<ClientTask> task, Next(/*wait=*/true));
    if (!task) return absl::OkStatus();
    GRADWIRE_RETURN_IF_ERROR(Do(*task, train));
  }
}

absl::Status FederatedClient::RunOnce(Trainer train) {
  GRADWIRE_ASSIGN_OR_RETURN(std::optional<ClientTask> task, Next(/*wait=*/false));
  return task ? Do(*task, train) : absl::OkStatus();
}

absl::Status FederatedClient::Do(ClientTask& task, Trainer train) {
  absl::Status status = CatchAsStatus([&] { return train(task); });
  if (!status.ok()) task.samples = 0;
  const absl::StatusOr<std::string> refusal = Reply(task);
  if (refusal.ok() && !refusal->empty()) Env::System().Warn(*refusal);
  status.Update(refusal.status());
  return status;
}

absl::StatusOr<std::optional<ClientTask>> FederatedClient::Next(bool wait) {
  proto::ClientRequest request;
  request.mutable_poll()->set_max_rate(options_.max_rate);
  while (true) {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::ClientReply reply, Ask(request, wait));
    if (!reply.has_assignment()) return std::nullopt;
    absl::StatusOr<ClientTask> task = CatchAsStatus([&] { return Download(reply.assignment()); });
    if (!IsOver(task.status())) return task;
  }
}

absl::StatusOr<std::string> FederatedClient::Reply(const ClientTask& task) {
  const absl::Cleanup forget = [this] { received_.clear(); };
  absl::StatusOr<std::vector<proto::Segment>> segments = std::vector<proto::Segment>();
  if (task.samples != 0) segments = CatchAsStatus([&] { return Encode(task); });
  if (task.samples == 0 || !segments.ok()) {
    // The round need not wait for this client.
    proto::ClientRequest request = About(task.assignment);
    request.mutable_decline();
    const absl::Status declined = Ask(request).status();
    GRADWIRE_RETURN_IF_ERROR(segments.status());
    if (!IsOver(declined)) GRADWIRE_RETURN_IF_ERROR(declined);
    return "";
  }
  const absl::Status status = Upload(task, *segments);
  if (!IsOver(status) && !absl::IsInvalidArgument(status)) GRADWIRE_RETURN_IF_ERROR(status);
  return std::string(status.message());
}

absl::StatusOr<proto::ClientReply> FederatedClient::Ask(proto::ClientRequest& request, bool wait) {
  request.set_protocol(kFederatedProtocol);
  request.set_client(options_.id);
  // A call may rightly take long, but a sleep of this machine leaves half of the patience.
  RunningClock clock(Env::System(), options_.patience / 2);
  absl::Time last_contact = clock.Now();
  for (absl::Duration pause = absl::Milliseconds(2);;
       pause = std::min(2 * pause, options_.poll_interval)) {
    absl::StatusOr<proto::ClientReply> reply = link_(request);
    // One that has lost its turn asks for another with empty hands.
    if (reply.ok() ? !reply->wait() || !wait || !request.upload().segments().empty()
                   : !absl::IsUnavailable(reply.status()))
      return reply;
    if (reply.ok()) last_contact = clock.Now();
    if (!reply.ok() && clock.Now() - last_contact >= options_.patience)
      return Annotate(absl::StrCat("the server could not be reached for ",
                                   absl::FormatDuration(options_.patience)),
                      reply.status());
    if (options_.interrupted && options_.interrupted())
      return absl::CancelledError("the client was interrupted while it waited");
    Env::System().Sleep(pause);
  }
}

absl::StatusOr<ClientTask> FederatedClient::Download(proto::Assignment assignment) {
  GRADWIRE_ASSIGN_OR_RETURN(const ModelLayout layout, ModelLayout::Of(assignment.model()));
  if (!CheckRate(assignment.rate()).ok() || assignment.rate() > options_.max_rate ||
      assignment.types_size() != assignment.model().tensors_size()) {
    return absl::InternalError("the server has sent an assignment that makes no sense");
  }
  const c10::InferenceMode ordinary_tensors(false);
  proto::ClientRequest request = About(assignment);
  proto::ClientReply reply;
  int used = 0;
  ClientTask task;
  received_.clear();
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
    task.weights[tensor.name] = OnHost(values, type.scalar, /*copy=*/true);
    // A change is measured from what the client really starts with.
    if (tensor.GoesUp())
      received_[tensor.name] = type.scalar == values.scalar_type()
                                   ? values
                                   : OnHost(task.weights[tensor.name], values.scalar_type());
  }
  for (const ModelLayout::Tensor& each : layout.tensors) {
    if (each.role == Role::ALIAS) task.weights[each.name] = task.weights.at(each.alias_of);
  }
  task.assignment = std::move(assignment);
  return task;
}

absl::StatusOr<std::vector<proto::Segment>> FederatedClient::Encode(const ClientTask& task) const {
  GRADWIRE_ASSIGN_OR_RETURN(const ModelLayout layout, ModelLayout::Of(task.assignment.model()));
  GRADWIRE_ASSIGN_OR_RETURN(const Codecs codecs, Codecs::Parse(task.assignment.compression()));
  std::vector<proto::Segment> segments;
  for (const ModelLayout::Tensor& tensor : layout.tensors) {
    if (!tensor.GoesUp()) continue;
    const auto before = received_.find(tensor.name);
    const auto after = task.weights.find(tensor.name);
    if (before == received_.end())
      return absl::FailedPreconditionError("this task has been answered already");
    if (after == task.weights.end() || !after->second.defined() ||
        after->second.sizes() != before->second.sizes()) {
      return AboutTensor(tensor.name, Invalid("it came as ", Describe(before->second),
                                              ", and is now missing or has another shape"));
    }
    const at::Tensor change = OnHost(after->second, before->second.scalar_type(), /*copy=*/true);
    const Reals values(change);
    if (tensor.role != Role::COUNTER) AddReals(values, -1, Reals(before->second), values);
    auto encoded = EncodeSegments(codecs.Up(tensor, values.size()), values,
                                  {DeriveKey(task.assignment.seed(), segments.size())});
    // What is not finite goes as it is, for the server to refuse and count.
    for (size_t i = 0; i < SegmentCount(values.size()); ++i)
      segments.push_back(encoded ? std::move((*encoded)[i]) : CopiedSegment(SegmentOf(values, i)));
  }
  return segments;
}

absl::Status FederatedClient::Upload(const ClientTask& task,
                                     const std::vector<proto::Segment>& segments) {
  proto::ClientRequest request = About(task.assignment);
  proto::ClientRequest::Upload& upload = *request.mutable_upload();
  while (true) {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::ClientReply reply, Ask(request));
    if (!reply.wait() && upload.last() && reply.next_segment() == segments.size())
      return absl::OkStatus();
    upload.Clear();
    if (reply.wait()) continue;
    size_t next = reply.next_segment();
    upload.set_first_segment(next);
    for (size_t bytes = 0; next < segments.size() && bytes < kTransferBytes; ++next)
      bytes += (*upload.add_segments() = segments[next]).ByteSizeLong();
    if (next > segments.size())
      return absl::InternalError("the server wants a segment that does not exist");
    if (next < segments.size()) continue;
    const std::set<int64_t> labels(task.labels.begin(), task.labels.end());
    upload.set_last(true);
    upload.set_samples(task.samples);
    upload.mutable_labels()->Assign(labels.begin(), labels.end());
  }
}

}  // namespace gradwire
