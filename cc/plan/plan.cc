#include "cc/plan/plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/low_precision.h"
#include "cc/codec/segment.h"
#include "cc/kernels/philox.h"
#include "cc/optim/optimizer_proto.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

using Role = proto::JobSpec::Tensor;

// A TiB of float32 weights. Every process lists all segments, whatever its own share.
constexpr size_t kMaxSegments = size_t{1} << 22;

bool IsBiased(const Codec& codec) { return codec.loss() == Codec::Loss::kBiased; }

absl::Status CheckRanges(const proto::JobSpec& spec) {
  if (spec.workers() < 1 || spec.workers() > kMaxWorkers || spec.servers() > kMaxWorkers) {
    return Invalid("a job has from 1 to ", kMaxWorkers, " workers, and at most as many servers");
  }
  if (spec.min_workers() < 1 || spec.min_workers() > spec.workers()) {
    return Invalid("the minimum number of workers must be from 1 to ", spec.workers(), ", but is ",
                   spec.min_workers());
  }
  if (spec.staleness() < kAsynchronous) return Invalid("the staleness must be at least 0");
  if (spec.local_steps() < 0) return Invalid("the number of local steps must be at least 1");
  if (spec.local_steps() > 0 && (spec.outer_rate() <= 0 || !std::isfinite(spec.outer_rate()))) {
    return Invalid("the outer rate must be above 0, but is ", spec.outer_rate());
  }
  return spec.has_clip_global_norm() ? CheckMaxNorm(spec.clip_global_norm()) : absl::OkStatus();
}

// Names a setting that works on gradients alone, if there is one.
const char* NeedsGradients(const Compression& compression) {
  if (compression.send == Compression::Send::kGradient)
    return "send=gradient, which presets imply,";
  if (compression.memory) return "a memory";
  if (compression.dgc) return "DGC";
  if (compression.participation < 1) return "partial participation";
  if (compression.downlink != Compression::Downlink::kGradient) return "a model downlink";
  if (compression.up.feedback == false) return "an uplink with no error feedback";
  return nullptr;
}

// Names a setting that needs every worker in every step, if there is one.
const char* NeedsSynchrony(const Plan& plan) {
  const Compression& compression = plan.compression;
  if (plan.sends_change) return "send=change or local steps";
  if (compression.memory) return "a memory";
  if (!compression.down.IsExact()) return "a compressed downlink. Give the codec as up=CODEC";
  if (compression.participation < 1) return "partial participation";
  if (compression.average_from) return "averaging";
  return nullptr;
}

absl::Status Choose(Plan& plan) {
  const proto::JobSpec& spec = plan.spec;
  Compression& compression = plan.compression;
  plan.shards = spec.servers() > 0 ? spec.servers() : spec.workers();
  plan.synchronous = spec.staleness() == 0;

  const char* needs_gradients = NeedsGradients(compression);
  plan.sends_change =
      spec.local_steps() > 0 || compression.send == Compression::Send::kChange ||
      (needs_gradients == nullptr && plan.synchronous && compression.up.Any(IsBiased));
  if (plan.sends_change && needs_gradients != nullptr) {
    return Invalid(needs_gradients, " cannot be combined with ",
                   spec.local_steps() > 0 ? "local steps" : "send=change");
  }
  if (const char* setting = NeedsSynchrony(plan); setting != nullptr && !plan.synchronous) {
    return Invalid("staleness above 0 cannot be combined with ", setting);
  }
  compression.send = plan.sends_change ? Compression::Send::kChange : Compression::Send::kGradient;
  GRADWIRE_RETURN_IF_ERROR(compression.Validate());

  plan.measures_on_shards = plan.synchronous && !plan.sends_change && compression.up.IsExact() &&
                            !compression.memory && !compression.dgc &&
                            compression.participation == 1;
  plan.clips_on_shards = plan.measures_on_shards && spec.has_clip_global_norm();
  plan.needs_settling = plan.sends_change || !plan.synchronous || !compression.down.IsExact() ||
                        compression.average_from;

  GRADWIRE_ASSIGN_OR_RETURN(plan.shard_optimizer, OptimizerFromProto(spec.optimizer()));
  GRADWIRE_RETURN_IF_ERROR(plan.shard_optimizer.Validate());
  if (plan.sends_change) plan.shard_optimizer = {Sgd{}};
  if (spec.local_steps() > 0) {
    plan.outer_rate = spec.outer_rate();
    if (spec.outer_momentum() != 0) plan.shard_optimizer = {Nag{spec.outer_momentum()}};
  }
  return Annotate("the outer optimizer", plan.shard_optimizer.Validate());
}

absl::StatusOr<Plan::Tensor> PlanTensor(const Plan& plan, const proto::JobSpec::Tensor& spec) {
  static const CodecPtr& exact = *new CodecPtr(Exact());
  GRADWIRE_ASSIGN_OR_RETURN(const ElementType type, ElementTypeFromWire(spec.type()));
  GRADWIRE_ASSIGN_OR_RETURN(const TensorLayout layout, MakeLayout(type, spec.shape()));
  if (at::isFloatingType(type.scalar) == (spec.role() == Role::COPIED))
    return Invalid("its role does not go with its type");
  const size_t size = layout.bytes / c10::elementSize(type.scalar);
  Plan::Tensor tensor{
      spec.name(), spec.role(),
      size,        at::isFloatingType(type.scalar) ? ComputeType(type.scalar) : at::kDouble,
      0,           exact.get(),
      exact.get(), false,
      false};
  if (!tensor.is_parameter()) return tensor;
  const Compression& compression = plan.compression;
  tensor.up = &compression.up.For(spec.name(), static_cast<int64_t>(size));
  tensor.down = &compression.down.For(spec.name(), static_cast<int64_t>(size));
  const auto has_feedback = [&](const Direction& direction, const Codec& codec) {
    return codec.loss() != Codec::Loss::kNone &&
           direction.feedback.value_or(plan.sends_change || IsBiased(codec));
  };
  tensor.up_feedback = has_feedback(compression.up, *tensor.up);
  tensor.down_feedback = has_feedback(compression.down, *tensor.down);
  return tensor;
}

double BytesOf(const Plan::Tensor& tensor, size_t elements) {
  return static_cast<double>(elements) * static_cast<double>(c10::elementSize(tensor.type));
}

// Lays the segments on a line, and cuts it evenly. What trains has a line of its
// own, since frozen tensors cost nothing in a step.
void Deal(Plan& plan, const std::array<double, 2>& totals) {
  std::array<double, 2> done{};
  for (uint32_t number = 0; number < plan.tensors.size(); ++number) {
    Plan::Tensor& tensor = plan.tensors[number];
    tensor.first_segment = plan.segments.size();
    const size_t line = tensor.role == Role::TRAINED ? 0 : 1;
    for (size_t index = 0; index < SegmentCount(tensor.size); ++index) {
      const size_t length = SegmentLength(tensor.size, index);
      const double middle = done[line] + BytesOf(tensor, length) / 2;
      const auto shard = static_cast<uint32_t>(middle / totals[line] * plan.shards);
      plan.segments.push_back({number, std::min(shard, plan.shards - 1), index, length});
      done[line] += BytesOf(tensor, length);
    }
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> Plan::Create(proto::JobSpec spec,
                                                         double max_shard_bytes) {
  auto plan = std::make_shared<Plan>();
  plan->spec = std::move(spec);
  GRADWIRE_RETURN_IF_ERROR(CheckRanges(plan->spec));
  GRADWIRE_ASSIGN_OR_RETURN(plan->compression, Compression::Parse(plan->spec.compression()));
  GRADWIRE_RETURN_IF_ERROR(Choose(*plan));

  std::array<double, 2> totals{};
  size_t segments = 0;
  for (const proto::JobSpec::Tensor& each : plan->spec.tensors()) {
    absl::StatusOr<Tensor> tensor = PlanTensor(*plan, each);
    if (!tensor.ok()) return AboutTensor(each.name(), tensor.status());
    totals[each.role() == Role::TRAINED ? 0 : 1] += BytesOf(*tensor, tensor->size);
    segments += std::min(SegmentCount(tensor->size), kMaxSegments + 1);
    plan->tensors.push_back(*std::move(tensor));
  }
  if (const double share = (totals[0] + totals[1]) / plan->shards; share > max_shard_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("each shard would hold %.0f bytes of weights, and this server has room for "
                        "%.0f. Add servers",
                        share, max_shard_bytes));
  }
  if (segments > kMaxSegments) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the model is too large for a job, which has at most %d segments of %d numbers",
        kMaxSegments, kSegmentSize));
  }
  Deal(*plan, totals);
  return plan;
}

uint64_t Plan::Key(Stream stream, int64_t attempt, uint32_t rank, uint64_t item) const {
  return DeriveKey(DeriveKey(spec.seed(), attempt, rank), static_cast<uint64_t>(stream), item);
}

}  // namespace gradwire
