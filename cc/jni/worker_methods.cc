#include "cc/jni/worker_methods.h"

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
#include "cc/jni/tensor_handles.h"
#include "cc/local/local.h"
#include "cc/local/replicas.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/optimizer_proto.h"
#include "proto/optimizer.pb.h"

namespace gradwire::jni {
namespace {

using SharedLocal = std::shared_ptr<Local>;

jlong CreateWorker(JNIEnv* env, jclass /*type*/, jbyteArray optimizer) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::OptimizerSpec>(env, optimizer));
    GRADWIRE_ASSIGN_OR_RETURN(const Optimizer options, OptimizerFromProto(message));
    GRADWIRE_ASSIGN_OR_RETURN(SharedLocal local, Local::Create(options));
    return ToHandle(new SharedLocal(std::move(local)));
  });
}

void DestroyWorker(JNIEnv* /*env*/, jclass /*type*/, jlong worker) {
  delete &FromHandle<SharedLocal>(worker);
}

jint Declare(JNIEnv* env, jclass /*type*/, jlong worker, jbyteArray name) {
  return ValueOrThrow<jint>(
      env, [&] { return FromHandle<SharedLocal>(worker)->shard().Declare(ToString(env, name)); });
}

jboolean HasState(JNIEnv* env, jclass /*type*/, jlong worker, jint id) {
  return ValueOrThrow<jboolean>(env, [&]() -> jboolean {
    return FromHandle<SharedLocal>(worker)->shard().GetState(id).empty() ? JNI_FALSE : JNI_TRUE;
  });
}

jboolean AnyHasGradient(JNIEnv* env, jclass /*type*/, jlongArray weights) {
  return ValueOrThrow<jboolean>(env, [&]() -> jboolean {
    const auto has_one = [](const at::Tensor& weight) {
      return HasGradient(weight, /*other_than_zeros=*/false);
    };
    return absl::c_any_of(ToTensors(env, weights), has_one) ? JNI_TRUE : JNI_FALSE;
  });
}

jlong Reduce(JNIEnv* env, jclass /*type*/, jbyteArray name, jlongArray weights,
             jlongArray gradients, jdouble scale) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    const c10::NoGradGuard no_grad;
    Replicas replicas;
    GRADWIRE_RETURN_IF_ERROR(AboutParameter(
        ToString(env, name), replicas.Assign(ToTensors(env, weights), ToTensors(env, gradients))));
    SumGradients({&replicas});
    return NewHandle(replicas.sum.mul(scale).to(replicas.weights[0].scalar_type()));
  });
}

void Broadcast(JNIEnv* env, jclass /*type*/, jbyteArray name, jlongArray weights) {
  CallOrThrow(env, [&] {
    const c10::NoGradGuard no_grad;
    Replicas replicas;
    GRADWIRE_RETURN_IF_ERROR(
        AboutParameter(ToString(env, name), replicas.Assign(ToTensors(env, weights), {})));
    BroadcastWeights({&replicas});
    ClearGradients({&replicas});
    return absl::OkStatus();
  });
}

}  // namespace

std::vector<JNINativeMethod> WorkerMethods() {
  return {
      Method("createWorker", "([B)J", CreateWorker),
      Method("destroyWorker", "(J)V", DestroyWorker),
      Method("hasState", "(JI)Z", HasState),
      Method("declare", "(J[B)I", Declare),
      Method("anyHasGradient", "([J)Z", AnyHasGradient),
      Method("reduce", "([B[J[JD)J", Reduce),
      Method("broadcastAndClear", "([B[J)V", Broadcast),
  };
}

}  // namespace gradwire::jni
