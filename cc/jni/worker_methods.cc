#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <memory>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/methods.h"
#include "cc/jni/tensor_handles.h"
#include "cc/local/local.h"
#include "cc/local/replicas.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/optimizer_proto.h"
#include "proto/optimizer.pb.h"

namespace gradwire::jni {
namespace {

using SharedLocal = std::shared_ptr<Local>;

absl::StatusOr<jlong> CreateWorker(JNIEnv* env, jbyteArray optimizer) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::OptimizerSpec>(env, optimizer));
  GRADWIRE_ASSIGN_OR_RETURN(const Optimizer options, OptimizerFromProto(message));
  GRADWIRE_ASSIGN_OR_RETURN(SharedLocal local, Local::Create(options));
  return ToHandle(new SharedLocal(std::move(local)));
}

absl::StatusOr<jint> Declare(JNIEnv* env, jlong worker, jbyteArray name) {
  return FromHandle<SharedLocal>(worker)->shard().Declare(ToString(env, name));
}

absl::StatusOr<jboolean> HasState(JNIEnv* /*env*/, jlong worker, jint id) {
  return FromHandle<SharedLocal>(worker)->shard().GetState(id).empty() ? JNI_FALSE : JNI_TRUE;
}

absl::StatusOr<jboolean> AnyHasGradient(JNIEnv* env, jlongArray weights) {
  const auto has_one = [](const at::Tensor& weight) {
    return HasGradient(weight, /*other_than_zeros=*/false);
  };
  return absl::c_any_of(ToTensors(env, weights), has_one) ? JNI_TRUE : JNI_FALSE;
}

absl::StatusOr<jlong> Reduce(JNIEnv* env, jbyteArray name, jlongArray weights, jlongArray gradients,
                             jdouble scale) {
  const c10::NoGradGuard no_grad;
  Replicas replicas;
  GRADWIRE_RETURN_IF_ERROR(AboutParameter(
      ToString(env, name), replicas.Assign(ToTensors(env, weights), ToTensors(env, gradients))));
  SumGradients({&replicas});
  return NewHandle(replicas.sum.mul(scale).to(replicas.weights[0].scalar_type()));
}

absl::Status Broadcast(JNIEnv* env, jbyteArray name, jlongArray weights) {
  const c10::NoGradGuard no_grad;
  Replicas replicas;
  GRADWIRE_RETURN_IF_ERROR(
      AboutParameter(ToString(env, name), replicas.Assign(ToTensors(env, weights), {})));
  BroadcastWeights({&replicas});
  ClearGradients({&replicas});
  return absl::OkStatus();
}

}  // namespace

std::vector<JNINativeMethod> WorkerMethods() {
  return {
      Method("createWorker", "([B)J", Guarded<CreateWorker>::Call),
      Method("destroyWorker", "(J)V", Destroy<SharedLocal>),
      Method("hasState", "(JI)Z", Guarded<HasState>::Call),
      Method("declare", "(J[B)I", Guarded<Declare>::Call),
      Method("anyHasGradient", "([J)Z", Guarded<AnyHasGradient>::Call),
      Method("reduce", "([B[J[JD)J", Guarded<Reduce>::Call),
      Method("broadcastAndClear", "([B[J)V", Guarded<Broadcast>::Call),
  };
}

}  // namespace gradwire::jni
