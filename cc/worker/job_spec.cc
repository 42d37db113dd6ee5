#include "cc/worker/job_spec.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "cc/algorithm/choice.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/cluster.h"
#include "cc/codec/codec.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/compression.h"
#include "cc/codec/encoding.h"
#include "cc/codec/rule_names.h"
#include "cc/local/model_ties.h"
#include "cc/optim/optimizer_proto.h"
#include "cc/table/anchor.h"
#include "cc/table/table_proto.h"
#include "cc/tensor/tensor_layout.h"
#include "cc/worker/loss_scale.h"
#include "cc/worker/model_state.h"
#include "cc/worker/optimizer_groups.h"
#include "proto/cluster.pb.h"

namespace gradwire {
namespace {

using Role = proto::JobSpec::Tensor;

std::string Sample(const Codec& codec) {
  std::array<float, 256> values{};
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  const auto encoded = EncodeSegments(codec, {values.data(), values.size()}, {});
  return encoded ? encoded->front().SerializeAsString() : "";
}

// A job carries its compression as text, from which each process makes its own codecs. That text
// has no room for a class, or for a function among a codec's options.
absl::Status CheckBuiltIn(const Codec& codec) {
  if (const absl::StatusOr<CodecPtr> named = ParseCodec(codec.Spec()); named.ok()) {
    const Codec& built_in = **named;
    if (typeid(built_in) == typeid(codec) && Sample(built_in) == Sample(codec))
      return absl::OkStatus();
  }
  return Invalid("the codec \"", codec.Spec(),
                 "\" has code of the program's own, which the shards cannot run. Use one that is "
                 "built in");
}

absl::Status CheckBuiltIn(const Compression& compression) {
  for (const Direction* direction : {&compression.up, &compression.down}) {
    GRADWIRE_RETURN_IF_ERROR(CheckBuiltIn(*direction->codec));
    for (const CodecRule& rule : direction->rules)
      GRADWIRE_RETURN_IF_ERROR(CheckBuiltIn(*rule.codec));
  }
  return CheckBuiltIn(*compression.last);
}

Role::Role RoleOf(const ModelTensor& tensor) {
  if (!tensor.replicas[0].is_floating_point()) return Role::COPIED;
  if (!tensor.is_parameter()) return Role::BUFFER;
  return tensor.trains() ? Role::TRAINED : Role::FROZEN;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> PlanJob(const Local& local, const RunOptions& options,
                                                    ModelSpan model) {
  GRADWIRE_RETURN_IF_ERROR(CheckStorable(model));
  proto::JobSpec spec;
  const ModelTies ties = FindTies(model);
  std::map<absl::string_view, const ModelTensor*> by_name;
  for (const ModelTensor& each : model) {
    if (ties.count(each.name) == 0) by_name[each.name] = &each;
  }
  for (const auto& [name, each] : by_name) {
    GRADWIRE_ASSIGN_OR_RETURN(const TensorLayout layout, LayoutOf(each->replicas[0]));
    proto::JobSpec::Tensor& tensor = *spec.add_tensors();
    tensor.set_name(name);
    tensor.set_type(layout.type.wire);
    tensor.mutable_shape()->Assign(layout.shape.begin(), layout.shape.end());
    tensor.set_role(RoleOf(*each));
    if (const std::optional<ParameterId> id = each->id)
      tensor.set_codec(local.shard().CodecOf(*id));
    if (const std::shared_ptr<Table> table = TableOf(each->replicas[0]))
      *tensor.mutable_table() = TableToProto(table->options());
  }
  *spec.mutable_optimizer() = OptimizerToProto(local.shard().optimizer());
  *spec.mutable_groups() = GroupsOf(model, local.shard());
  spec.set_takes_turns(local.takes_turns());
  spec.set_scales_loss(options.loss_scaling.has_value());
  spec.set_compression(options.compression.value_or(Compression()).Spec());
  spec.set_seed(options.seed);
  if (options.clip_global_norm) spec.set_clip_global_norm(*options.clip_global_norm);
  spec.set_skip_non_finite(options.skip_non_finite);
  if (options.checkpoint) spec.set_checkpoint_every_steps(options.checkpoint->every_steps);

  const Cluster& cluster = options.cluster;
  spec.set_workers(cluster.workers);
  spec.set_min_workers(cluster.min_workers);
  spec.set_servers(cluster.servers.size());
  spec.set_two_copies(cluster.copies > 1 && !cluster.IsAlone());
  spec.set_sum_over_workers(cluster.sum_over_workers);
  spec.set_staleness(cluster.staleness);
  std::optional<LocalSteps> local_steps = cluster.local_steps;
  if (options.compression && options.compression->automatic) {
    if (local_steps || cluster.staleness != 0)
      return Invalid(
          "auto chooses when to exchange, so the cluster can have neither local steps nor "
          "staleness");
    // The size of a step would depend on the link.
    if (cluster.sum_over_workers)
      return Invalid("auto cannot be combined with a sum over the workers");
    local_steps = {/*steps=*/1, /*outer_rate=*/1, /*outer_momentum=*/0};
  } else if (options.compression && options.compression->every > 0) {
    if (local_steps)
      return Invalid("both the cluster and the compression have local steps. Give them once");
    local_steps = {options.compression->every, /*outer_rate=*/1, /*outer_momentum=*/0};
  }
  if (local_steps) {
    spec.set_local_steps(local_steps->steps < 1 ? -1 : local_steps->steps);
    spec.set_outer_rate(local_steps->outer_rate);
    spec.set_outer_momentum(local_steps->outer_momentum);
  }
  return MakePlan(std::move(spec));
}

absl::Status CheckJobOptions(const Optimizer& optimizer, const RunOptions& options) {
  RunOptions checked = options;
  const Cluster& cluster = options.cluster;
  if (cluster.rank < 0 || cluster.rank >= cluster.workers) {
    return Invalid("the rank must be from 0 to below the number of workers, ", cluster.workers,
                   ", but is ", cluster.rank);
  }
  if (std::min({cluster.timeout, cluster.start_timeout, cluster.idle_timeout}) <
      absl::Milliseconds(1)) {
    return Invalid("a cluster's timeouts must be at least 1 ms");
  }
  if (cluster.copies < 1 || cluster.copies > 2)
    return Invalid("a job keeps 1 or 2 copies, and not ", cluster.copies);
  if (cluster.copies > 1 && !cluster.IsAlone() && cluster.store.empty()) {
    return Invalid(
        "two copies need a store, to decide which processes the job has. Start the workers with "
        "gradwire launch, or set GRADWIRE_STORE to the address of gradwire serve --witness or of "
        "etcd");
  }
  if (cluster.copies > 1 && absl::c_linear_search(cluster.servers, cluster.store))
    return Invalid("the store at ", cluster.store, " must not be one of the job's servers too");
  if (options.loss_scaling) GRADWIRE_RETURN_IF_ERROR(CheckLossScaling(*options.loss_scaling));
  // The same program may be run with no launcher.
  if (cluster.IsAlone()) checked.cluster.min_workers = 1;
  if (options.compression) {
    GRADWIRE_RETURN_IF_ERROR(options.compression->Validate());
    GRADWIRE_RETURN_IF_ERROR(CheckBuiltIn(*options.compression));
  }
  return PlanJob(Local(optimizer), checked, {}).status();
}

absl::Status CheckRules(const Plan& plan) {
  std::vector<std::string> names;
  names.reserve(plan.tensors.size());
  for (const Plan::Tensor& each : plan.tensors) names.push_back(each.name);
  // The plan's own has the groups' codecs among its rules.
  GRADWIRE_ASSIGN_OR_RETURN(const auto compression, Compression::Parse(plan.spec.compression()));
  return CheckRuleNames(compression, names);
}

}  // namespace gradwire
