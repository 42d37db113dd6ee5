#include "cc/federated/held_task.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/InferenceMode.h>

#include <cstddef>
#include <cstdint>
#include <set>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/cord.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/federated/global_model.h"
#include "cc/federated/quantizer.h"
#include "cc/federated/transfer.h"
#include "cc/kernels/philox.h"
#include "cc/privacy/ciphers.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

using Role = ModelLayout::Role;
using Slice = ClientMemory::Slice;

}  // namespace

HeldTask::HeldTask(proto::Assignment assignment, ModelLayout layout, Schedule placement,
                   int64_t client)
    : assignment_(std::move(assignment)),
      layout_(std::move(layout)),
      placement_(std::move(placement)),
      part_(layout_, placement_, assignment_.ticket().round(), client, assignment_.rate()) {}

absl::StatusOr<std::unique_ptr<HeldTask>> HeldTask::Fetch(const ClientCalls& calls,
                                                          const proto::Assignment& assignment,
                                                          const ClientMemory& memory,
                                                          ClientTask& task) {
  GRADWIRE_ASSIGN_OR_RETURN(ModelLayout given, ModelLayout::Of(assignment.model()));
  absl::StatusOr<Schedule> placement = Schedule::Of(assignment.placement());
  if (!placement.ok() || !CheckRate(assignment.rate()).ok() ||
      assignment.rate() > calls.options().max_rate || assignment.ticket().round() < 0 ||
      assignment.types_size() != assignment.model().tensors_size()) {
    return absl::InternalError("the server has sent an assignment that makes no sense");
  }
  const c10::InferenceMode ordinary_tensors(false);
  auto held = absl::WrapUnique(
      new HeldTask(assignment, std::move(given), *std::move(placement), calls.options().id));
  const ModelLayout& layout = held->layout_;
  GRADWIRE_ASSIGN_OR_RETURN(held->received_, calls.Download(assignment, layout));
  for (int number = 0; number < assignment.types_size(); ++number) {
    const ModelLayout::Tensor& tensor = layout.tensors[number];
    if (tensor.role == Role::LOCAL) {
      const at::Tensor values = memory.Recall(Slice::kLocal, layout, tensor, held->part_);
      const at::Tensor is_held = memory.Recall(Slice::kHeld, layout, tensor, held->part_);
      if (values.defined() && is_held.defined()) task.local[tensor.name] = {values, is_held};
    }
    if (!tensor.GoesDown()) continue;
    GRADWIRE_ASSIGN_OR_RETURN(const ElementType type,
                              ElementTypeFromWire(assignment.types(number)));
    at::Tensor& values = held->received_.at(tensor.name);
    task.weights[tensor.name] = OnHost(values, type.scalar, /*copy=*/true);
    // A change is measured from what the client really starts with.
    if (type.scalar != values.scalar_type())
      values = OnHost(task.weights[tensor.name], values.scalar_type());
  }
  if (assignment.has_quantization()) held->premise_ = held->Premise();
  for (const ModelLayout::Tensor& each : layout.tensors) {
    if (each.role == Role::ALIAS) task.weights[each.name] = task.weights.at(each.alias_of);
    if (!each.GoesUp()) held->received_.erase(each.name);
  }
  task.assignment = assignment;
  return held;
}

// All of the task but the seed is the same for the clients of one sum.
std::string HeldTask::Premise() const {
  proto::Assignment shared = assignment_;
  shared.clear_seed();
  std::string digest = KeyFor("premise", shared.SerializeAsString());
  for (const auto& [name, values] : received_)
    digest = KeyFor(digest, Digest(Reals(values).bytes()));
  return digest;
}

absl::StatusOr<TensorMap> HeldTask::Changes(const ClientTask& task) const {
  TensorMap changes;
  for (const ModelLayout::Tensor& tensor : layout_.tensors) {
    if (!tensor.GoesUp()) continue;
    const at::Tensor& before = received_.at(tensor.name);
    const auto after = task.weights.find(tensor.name);
    if (after == task.weights.end() || !after->second.defined() ||
        after->second.sizes() != before.sizes())
      return AboutTensor(tensor.name, Invalid("it came as ", Describe(before),
                                              ", and is now missing or has another shape"));
    const Reals values(changes[tensor.name] =
                           OnHost(after->second, before.scalar_type(), /*copy=*/true));
    if (tensor.role == Role::PARAMETER ||
        (tensor.role == Role::STATISTIC && !assignment_.whole_statistics()))
      AddReals(values, -1, Reals(before), values);
  }
  return changes;
}

absl::StatusOr<HeldTask::Reply> HeldTask::WithLocalTensors(const ClientTask& task) const {
  Reply reply;
  for (const ModelLayout::Tensor& tensor : layout_.tensors) {
    const auto found = task.weights.find(tensor.name);
    if (tensor.role != Role::LOCAL || found == task.weights.end() || !found->second.defined())
      continue;
    if (found->second.sizes() != layout_.Shape(tensor, part_.rate()))
      return AboutTensor(tensor.name, Invalid("it is ", Describe(found->second),
                                              ", which is not the spec's shape"));
    const at::Tensor values =
        OnHost(found->second, HeldType(found->second.scalar_type()), /*copy=*/true);
    // A client that has diverged goes back to what it had.
    if (!AreFinite(Reals(values))) continue;
    reply.to_keep.push_back({Slice::kLocal, tensor, values});
    reply.to_keep.push_back({Slice::kHeld, tensor, at::ones_like(values, at::kFloat)});
  }
  return reply;
}

absl::StatusOr<HeldTask::Reply> HeldTask::Encode(const ClientTask& task,
                                                 const ClientMemory& memory) const {
  GRADWIRE_ASSIGN_OR_RETURN(const Codecs codecs, Codecs::Parse(assignment_.compression()));
  GRADWIRE_ASSIGN_OR_RETURN(TensorMap changes, Changes(task));
  GRADWIRE_ASSIGN_OR_RETURN(Reply reply, WithLocalTensors(task));
  for (const ModelLayout::Tensor& tensor : layout_.tensors) {
    if (!tensor.GoesUp()) continue;
    const at::Tensor change = std::move(changes.extract(tensor.name).mapped());
    const Reals values(change);
    const Codec& codec = codecs.Up(tensor, values.size());
    EncodeOptions options{DeriveKey(assignment_.seed(), reply.segments.size())};
    if (codecs.HasFeedback(codec)) {
      const at::Tensor kept = memory.Recall(Slice::kResidual, layout_, tensor, part_);
      const at::Tensor residual = kept.defined() ? OnHost(kept, change.scalar_type())
                                                 : HostZeros(change.sizes(), change.scalar_type());
      options.addend = options.remainder = Reals(residual);
      options.contract = codec.loss() == Codec::Loss::kUnbiased;
      reply.to_keep.push_back({Slice::kResidual, tensor, residual});
    }
    auto encoded = EncodeSegments(codec, values, options);
    // What is not finite goes as it is, for the server to refuse and count.
    for (size_t i = 0; i < SegmentCount(values.size()); ++i)
      reply.segments.push_back(encoded ? std::move((*encoded)[i])
                                       : CopiedSegment(SegmentOf(values, i)));
  }
  const std::set<int64_t> labels(task.labels.begin(), task.labels.end());
  reply.ending.set_samples(task.samples);
  reply.ending.mutable_labels()->Assign(labels.begin(), labels.end());
  return reply;
}

absl::StatusOr<HeldTask::Reply> HeldTask::Hide(const ClientTask& task, Masker& masker) const {
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap changes, Changes(task));
  GRADWIRE_ASSIGN_OR_RETURN(Reply reply, WithLocalTensors(task));
  absl::StatusOr<std::vector<uint32_t>> quantized =
      Quantizer(layout_, part_.rate(), assignment_.quantization())
          .Quantize(changes, task.samples, task.labels);
  // As a plain round's server would refuse it, which does not end the client.
  if (absl::IsInvalidArgument(quantized.status()))
    return absl::PermissionDeniedError(quantized.status().message());
  GRADWIRE_RETURN_IF_ERROR(quantized.status());
  const auto words = std::make_shared<std::vector<uint32_t>>(*std::move(quantized));
  GRADWIRE_ASSIGN_OR_RETURN(*reply.ending.mutable_masking(),
                            masker.Hide(absl::MakeSpan(*words), premise_));
  for (size_t i = 0; i < SegmentCount(words->size()); ++i) {
    const auto* first = reinterpret_cast<const char*>(words->data() + i * kSegmentSize);
    reply.segments.emplace_back().set_values(absl::MakeCordFromExternal(
        {first, SegmentLength(words->size(), i) * sizeof(uint32_t)}, [words] {}));
  }
  return reply;
}

void HeldTask::Remember(const Reply& reply, ClientMemory& memory) const {
  for (const Slice& each : reply.to_keep) memory.Keep(each, layout_, part_);
}

}  // namespace gradwire
