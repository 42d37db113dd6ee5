#include <ATen/Version.h>
#include <c10/core/GradMode.h>

#include "absl/algorithm/container.h"
#include "cc/base/status_macros.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"
#include "cc/local/local.h"
#include "cc/local/replicas.h"
#include "cc/optim/optimizer_proto.h"
#include "proto/optimizer.pb.h"
#include "proto/run.pb.h"

namespace gradwire::jni {
namespace {

using SharedLocal = std::shared_ptr<Local>;
using Tensors = std::vector<at::Tensor>;

absl::StatusOr<std::unique_ptr<SharedLocal>> CreateWorker(const proto::OptimizerSpec& spec) {
  GRADWIRE_ASSIGN_OR_RETURN(const Optimizer optimizer, OptimizerFromProto(spec));
  GRADWIRE_ASSIGN_OR_RETURN(SharedLocal local, Local::Create(optimizer));
  return std::make_unique<SharedLocal>(std::move(local));
}

absl::StatusOr<jint> Declare(SharedLocal& worker, const std::string& name) {
  return worker->shard().Declare(name);
}

absl::StatusOr<Group> ToGroup(const proto::RuleRequest::Group& message) {
  Group group{{message.names().begin(), message.names().end()}};
  for (const int kind : message.kinds()) group.kinds.push_back(static_cast<ParameterKind>(kind));
  if (message.has_optimizer()) {
    GRADWIRE_ASSIGN_OR_RETURN(group.optimizer, OptimizerFromProto(message.optimizer()));
  }
  if (message.has_rate_scale()) group.rate_scale = message.rate_scale();
  if (message.has_weight_decay()) group.weight_decay = message.weight_decay();
  if (message.has_codec()) group.codec = message.codec();
  if (message.has_sparse_rows()) group.sparse_rows = message.sparse_rows();
  return group;
}

absl::StatusOr<Recipe> ToRecipe(const proto::RuleRequest::Recipe& message) {
  GRADWIRE_ASSIGN_OR_RETURN(const Optimizer optimizer, OptimizerFromProto(message.optimizer()));
  Recipe recipe(optimizer, message.name());
  for (const proto::RuleRequest::Group& group : message.groups()) {
    GRADWIRE_ASSIGN_OR_RETURN(recipe.groups.emplace_back(), ToGroup(group));
  }
  if (message.has_layer_decay()) recipe.layer_decay = message.layer_decay();
  return recipe;
}

absl::StatusOr<proto::RuleReply> Follow(SharedLocal& worker, const proto::RuleRequest& request) {
  std::vector<Recipe> recipes;
  for (const proto::RuleRequest::Recipe& each : request.recipes()) {
    GRADWIRE_ASSIGN_OR_RETURN(Recipe recipe, ToRecipe(each));
    recipes.push_back(std::move(recipe));
  }
  std::vector<ParameterId> ids;
  std::vector<ParameterFacts> parameters;
  for (const proto::RuleRequest::Parameter& each : request.parameters()) {
    ids.push_back(each.id());
    parameters.push_back({each.name(), {each.shape().begin(), each.shape().end()}});
    if (each.has_kind()) parameters.back().kind = static_cast<ParameterKind>(each.kind());
  }
  GRADWIRE_ASSIGN_OR_RETURN(const auto rules, worker->Follow(recipes, ids, parameters));
  proto::RuleReply reply;
  for (const ParameterRule& rule : rules) {
    reply.add_recipes(rule.recipe);
    reply.add_groups(rule.group);
    reply.add_sparse_rows(rule.optimizer.sparse_rows);
  }
  reply.set_table(DescribeRules(parameters, rules));
  return reply;
}

bool NeedsState(SharedLocal& worker, jint id) {
  return !worker->shard().OptimizerOf(id).State().empty();
}

bool HasState(SharedLocal& worker, jint id) { return !worker->shard().GetState(id).empty(); }

bool AnyHasGradient(const Tensors& weights) {
  return absl::c_any_of(weights, [](const at::Tensor& weight) {
    return HasGradient(weight, /*other_than_zeros=*/false);
  });
}

absl::StatusOr<at::Tensor> Reduce(const std::string& name, const Tensors& weights,
                                  const Tensors& gradients, double scale) {
  const c10::NoGradGuard no_grad;
  Replicas replicas;
  GRADWIRE_RETURN_IF_ERROR(AboutParameter(name, replicas.Assign(weights, gradients)));
  SumGradients({&replicas});
  const at::ScalarType type = replicas.weights[0].scalar_type();
  return replicas.sum.to(ComputeType(type)).mul(scale).to(type);
}

absl::Status Broadcast(const std::string& name, const Tensors& weights) {
  const c10::NoGradGuard no_grad;
  Replicas replicas;
  GRADWIRE_RETURN_IF_ERROR(AboutParameter(name, replicas.Assign(weights, {})));
  BroadcastWeights({&replicas});
  ClearGradients({&replicas});
  return absl::OkStatus();
}

}  // namespace

std::vector<JNINativeMethod> WorkerMethods() {
  return {
      Method<at::show_config>("describeLibTorch"),
      Method<CreateWorker>("createWorker"),
      Method<Destroy<SharedLocal>>("destroyWorker"),
      Method<NeedsState>("needsState"),
      Method<HasState>("hasState"),
      Method<Declare>("declare"),
      Method<Follow>("follow"),
      Method<AnyHasGradient>("anyHasGradient"),
      Method<Reduce>("reduce"),
      Method<Broadcast>("broadcastAndClear"),
  };
}

}  // namespace gradwire::jni
