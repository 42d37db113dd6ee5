#include "cc/plan/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/codecs.h"
#include "cc/codec/decoding.h"
#include "cc/codec/segment.h"
#include "cc/kernels/philox.h"
#include "cc/optim/optimizer_proto.h"
#include "cc/optim/small_moments.h"
#include "cc/table/table_proto.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

using Role = proto::JobSpec::Tensor;

// A TiB of float32 weights. Every process lists all the parts, whatever its own share.
constexpr size_t kMostParts = size_t{1} << 22;

absl::Status CheckRanges(const proto::JobSpec& spec) {
  if (spec.workers() < 1 || spec.workers() > kMaxWorkers || spec.servers() > kMaxWorkers) {
    return Invalid("a job has from 1 to ", kMaxWorkers, " workers, and at most as many servers");
  }
  if (spec.min_workers() < 1 || spec.min_workers() > spec.workers()) {
    return Invalid("the minimum number of workers must be from 1 to ", spec.workers(), ", but is ",
                   spec.min_workers());
  }
  if (spec.two_copies() && spec.servers() == 1)
    return Invalid("two copies need at least two dedicated servers, or none");
  if (spec.staleness() < kAsynchronous) return Invalid("the staleness must be at least 0");
  if (spec.local_steps() < 0) return Invalid("the number of local steps must be at least 1");
  if (spec.local_steps() > 0 && (spec.outer_rate() <= 0 || !std::isfinite(spec.outer_rate()))) {
    return Invalid("the outer rate must be above 0, but is ", spec.outer_rate());
  }
  if (spec.takes_turns() && spec.staleness() != 0)
    return Invalid("several optimizers cannot be combined with staleness above 0");
  return spec.has_clip_global_norm() ? CheckMaxNorm(spec.clip_global_norm()) : absl::OkStatus();
}

absl::StatusOr<Optimizer> ValidOptimizer(const proto::OptimizerSpec& spec) {
  GRADWIRE_ASSIGN_OR_RETURN(const Optimizer optimizer, OptimizerFromProto(spec));
  GRADWIRE_RETURN_IF_ERROR(optimizer.Validate());
  return optimizer;
}

// The optimizers and codecs that the job's groups have.
class Groups {
 public:
  // Adds the codecs to the uplink's rules, so that the algorithms know of them.
  static absl::StatusOr<Groups> Read(const proto::JobSpec& spec, Compression& compression) {
    Groups groups;
    GRADWIRE_ASSIGN_OR_RETURN(groups.usual, ValidOptimizer(spec.optimizer()));
    for (const proto::OptimizerGroup& group : spec.groups()) {
      GRADWIRE_ASSIGN_OR_RETURN(const Optimizer optimizer, ValidOptimizer(group.optimizer()));
      for (const std::string& name : group.parameters()) groups.optimizers_[name] = optimizer;
    }
    for (const proto::JobSpec::Tensor& each : spec.tensors()) {
      if (each.codec().empty() || groups.codecs_.contains(each.codec())) continue;
      GRADWIRE_ASSIGN_OR_RETURN(const CodecPtr codec, ParseCodec(each.codec()));
      groups.codecs_[each.codec()] = codec.get();
      compression.up.rules.push_back({codec, "(a group)"});
    }
    return groups;
  }

  const Optimizer& OptimizerOf(const std::string& name) const {
    const auto found = optimizers_.find(name);
    return found == optimizers_.end() ? usual : found->second;
  }

  Rule RuleOf(const proto::JobSpec::Tensor& tensor, int64_t size,
              const Compression& compression) const {
    const auto has_feedback = [](const Direction& direction, const Codec& codec) {
      return codec.loss() != Codec::Loss::kNone &&
             direction.feedback.value_or(codec.loss() == Codec::Loss::kBiased);
    };
    const Codec& up = tensor.codec().empty() ? compression.up.For(tensor.name(), size)
                                             : *codecs_.at(tensor.codec());
    const Codec& down = compression.down.For(tensor.name(), size);
    return {&up, &down, has_feedback(compression.up, up), has_feedback(compression.down, down)};
  }

  Optimizer usual;

 private:
  absl::flat_hash_map<std::string, Optimizer> optimizers_;
  absl::flat_hash_map<std::string, const Codec*> codecs_;
};

absl::StatusOr<Plan::Tensor> PlanTensor(const Compression& compression, const Groups& groups,
                                        const proto::JobSpec::Tensor& spec) {
  static const CodecPtr& exact = *new CodecPtr(Exact());
  GRADWIRE_ASSIGN_OR_RETURN(const ElementType type, ElementTypeFromWire(spec.type()));
  GRADWIRE_ASSIGN_OR_RETURN(const TensorLayout layout, MakeLayout(type, spec.shape()));
  const bool floating = at::isFloatingType(type.scalar);
  if (floating == (spec.role() == Role::COPIED))
    return Invalid("its role does not go with its type");
  const size_t size = layout.bytes / c10::elementSize(type.scalar);
  Plan::Tensor tensor{spec.name(),
                      spec.role(),
                      {spec.shape().begin(), spec.shape().end()},
                      size,
                      type.scalar,
                      floating ? ComputeType(type.scalar) : at::kDouble,
                      {exact.get(), exact.get()}};
  if (!tensor.is_parameter()) return tensor;
  tensor.rule = groups.RuleOf(spec, static_cast<int64_t>(size), compression);
  tensor.optimizer = groups.OptimizerOf(spec.name());
  const auto rank = static_cast<size_t>(tensor.rule.up->rank());
  if (tensor.shape.size() >= 2 && size > 0 && tensor.type == at::kFloat &&
      !tensor.optimizer.sparse_rows) {
    if (rank == 0 && tensor.rule.down->rank() > 0)
      return Invalid("lowrank can be the codec of its downlink only if it is that of its uplink");
    if ((tensor.rows() + tensor.columns()) * rank < size) tensor.rule.rank = rank;
  }
  GRADWIRE_RETURN_IF_ERROR(CheckMomentsSuit(tensor.optimizer, tensor.type));
  return tensor;
}

absl::Status AddTable(const proto::TableSpec& spec, const Optimizer& optimizer, Plan& plan) {
  GRADWIRE_ASSIGN_OR_RETURN(const TableOptions options, TableFromProto(spec));
  Plan::Tensor& anchor = plan.tensors.back();
  if (anchor.shape != std::vector<int64_t>{0, options.width})
    return AboutTable(options.name, Invalid("its parameter has another shape"));
  GRADWIRE_RETURN_IF_ERROR(AboutTable(options.name, optimizer.CheckTakesRows()));
  anchor.table = plan.tables.size();
  plan.tables.push_back({static_cast<uint32_t>(plan.tensors.size() - 1), options, optimizer});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Plan> Plan::Draft(proto::JobSpec spec, double max_shard_bytes) {
  GRADWIRE_RETURN_IF_ERROR(CheckRanges(spec));
  Plan plan;
  plan.shards = spec.servers() > 0 ? spec.servers() : spec.workers();
  plan.synchronous = spec.staleness() == 0;
  GRADWIRE_ASSIGN_OR_RETURN(plan.compression, Compression::Parse(spec.compression()));
  if (plan.compression.automatic) {
    plan.compression = {};
    plan.compression.every = spec.local_steps();
    plan.compression.alone = std::numeric_limits<int64_t>::max();
  }
  if (spec.takes_turns() && plan.compression.average_from)
    return Invalid("several optimizers cannot be combined with the compression's averaging");
  GRADWIRE_ASSIGN_OR_RETURN(const Groups groups, Groups::Read(spec, plan.compression));
  plan.rescale = groups.usual.rescale;
  double bytes = 0;
  size_t parts = 0;
  for (const proto::JobSpec::Tensor& each : spec.tensors()) {
    absl::StatusOr<Tensor> tensor = PlanTensor(plan.compression, groups, each);
    if (!tensor.ok()) return AboutTensor(each.name(), tensor.status());
    bytes +=
        static_cast<double>(tensor->size) * static_cast<double>(c10::elementSize(tensor->type));
    tensor->first_part = parts;
    parts += std::min(SegmentCount(tensor->size), kMostParts + 1);
    plan.tensors.push_back(*std::move(tensor));
    if (each.has_table())
      GRADWIRE_RETURN_IF_ERROR(AddTable(each.table(), groups.OptimizerOf(each.name()), plan));
  }
  if (!plan.tables.empty() &&
      (spec.local_steps() > 1 || plan.compression.delay > 0 || plan.compression.alone > 0))
    return Invalid(
        "tables cannot be combined with local steps, which auto takes too, since only the shards "
        "have their rows");
  if (const double share = (spec.two_copies() ? 2 : 1) * bytes / plan.shards;
      share > max_shard_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("each shard would hold %.0f bytes of weights, and this server has room for "
                        "%.0f. Add servers",
                        share, max_shard_bytes));
  }
  if (parts > kMostParts) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the model is too large for a job, which has at most %d segments of %d numbers", kMostParts,
        kSegmentSize));
  }
  for (uint32_t number = 0; number < plan.tensors.size(); ++number) {
    const size_t size = plan.tensors[number].size;
    for (size_t index = 0; index < SegmentCount(size); ++index)
      plan.parts.push_back({number, index, SegmentLength(size, index)});
  }
  plan.spec = std::move(spec);
  return plan;
}

bool Plan::HasFactors() const {
  return absl::c_any_of(tensors, [](const Tensor& each) { return each.rule.rank > 0; });
}

size_t Plan::LengthOf(uint64_t part, const proto::Segment& message) const {
  const Tensor& tensor = TensorOf(part);
  if (tensor.rule.rank == 0) return parts[part].length;
  for (const size_t side : {tensor.rows(), tensor.columns()}) {
    const size_t size = side * tensor.rule.rank;
    if (parts[part].index >= SegmentCount(size) ||
        message.positions_case() != proto::Segment::POSITIONS_NOT_SET)
      continue;
    const size_t length = SegmentLength(size, parts[part].index);
    if (CheckSegment(message, length).ok()) return length;
  }
  return parts[part].length;
}

uint64_t Plan::Key(Stream stream, int64_t attempt, uint32_t rank, uint64_t item) const {
  return DeriveKey(DeriveKey(spec.seed(), attempt, rank), static_cast<uint64_t>(stream), item);
}

}  // namespace gradwire
