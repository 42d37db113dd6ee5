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
      Method<HasState>("hasState"),
      Method<Declare>("declare"),
      Method<AnyHasGradient>("anyHasGradient"),
      Method<Reduce>("reduce"),
      Method<Broadcast>("broadcastAndClear"),
  };
}

}  // namespace gradwire::jni
