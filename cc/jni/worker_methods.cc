#include "cc/jni/worker_methods.h"

#include <c10/core/GradMode.h>

#include <cstddef>
#include <memory>

#include "absl/algorithm/container.h"
#include "absl/base/casts.h"
#include "absl/base/prefetch.h"
#include "absl/cleanup/cleanup.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/tensor_handles.h"
#include "cc/optim/optimizer_proto.h"
#include "cc/worker/replicas.h"
#include "cc/worker/worker.h"

namespace gradwire::jni {
namespace {

// What a Java handle points to. Java makes one call at a time on it.
struct JavaWorker {
  // Reads the `length` words that dev.gradwire.StepWords wrote into `step`.
  void ReadStep(JNIEnv* env, jlongArray array, jint length) {
    words.resize(length);
    env->GetLongArrayRegion(array, 0, length, words.data());
    // Most words are handles, and prefetching any other does no harm.
    for (const jlong word : words) absl::PrefetchToLocalCache(&FromHandle<char>(word));
    step.clear();
    tensors.reserve(length);  // So that the spans stay valid.
    size_t next = 0;
    const auto read_tensors = [&] {
      const jlong count = words[next++];
      for (jlong i = 0; i < count; ++i) tensors.push_back(FromHandle<at::Tensor>(words[next++]));
      return TensorSpan(tensors).last(count);
    };
    while (next < words.size()) {
      ParameterStep& parameter = step.emplace_back();
      parameter.id = static_cast<ParameterId>(words[next++]);
      parameter.rate = absl::bit_cast<double>(words[next++]);
      parameter.weights = read_tensors();
      parameter.gradients = read_tensors();
    }
  }

  std::unique_ptr<Worker> worker;
  std::vector<jlong> words;
  std::vector<at::Tensor> tensors;
  std::vector<ParameterStep> step;
};

jlong CreateWorker(JNIEnv* env, jclass /*type*/, jbyteArray optimizer) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    proto::OptimizerSpec message;
    if (!message.ParseFromString(ToString(env, optimizer))) return Invalid("bad optimizer message");
    GRADWIRE_ASSIGN_OR_RETURN(const Optimizer options, OptimizerFromProto(message));
    auto result = std::make_unique<JavaWorker>();
    GRADWIRE_ASSIGN_OR_RETURN(result->worker, Worker::CreateLocal(options));
    return ToHandle(result.release());
  });
}

void DestroyWorker(JNIEnv* /*env*/, jclass /*type*/, jlong worker) {
  delete &FromHandle<JavaWorker>(worker);
}

jint Declare(JNIEnv* env, jclass /*type*/, jlong worker, jbyteArray name) {
  return ValueOrThrow<jint>(
      env, [&] { return FromHandle<JavaWorker>(worker).worker->Declare(ToString(env, name)); });
}

void Step(JNIEnv* env, jclass /*type*/, jlong worker, jlong count, jlongArray words, jint length) {
  CallOrThrow(env, [&] {
    auto& self = FromHandle<JavaWorker>(worker);
    const absl::Cleanup release = [&] { self.tensors.clear(); };
    self.ReadStep(env, words, length);
    return self.worker->Step(self.step, count);
  });
}

jboolean AnyHasGradient(JNIEnv* env, jclass /*type*/, jlongArray weights) {
  return ValueOrThrow<jboolean>(env, [&]() -> jboolean {
    return absl::c_any_of(ToTensors(env, weights),
                          [](const at::Tensor& weight) {
                            return weight.defined() &&
                                   weight.unsafeGetTensorImpl()->grad().defined();
                          })
               ? JNI_TRUE
               : JNI_FALSE;
  });
}

jlong Reduce(JNIEnv* env, jclass /*type*/, jbyteArray name, jlongArray weights,
             jlongArray gradients) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    const c10::NoGradGuard no_grad;
    Replicas replicas;
    GRADWIRE_RETURN_IF_ERROR(AboutParameter(
        ToString(env, name), replicas.Assign(ToTensors(env, weights), ToTensors(env, gradients))));
    SumGradients({&replicas});
    return NewHandle(
        replicas.sum.to(replicas.weights[0].scalar_type(), /*non_blocking=*/false, /*copy=*/true));
  });
}

void Broadcast(JNIEnv* env, jclass /*type*/, jbyteArray name, jlongArray weights) {
  CallOrThrow(env, [&] {
    const c10::NoGradGuard no_grad;
    Replicas replicas;
    GRADWIRE_RETURN_IF_ERROR(
        AboutParameter(ToString(env, name), replicas.Assign(ToTensors(env, weights), {})));
    BroadcastAndClear({&replicas});
    return absl::OkStatus();
  });
}

}  // namespace

std::vector<JNINativeMethod> WorkerMethods() {
  return {
      Method("createWorker", "([B)J", CreateWorker),
      Method("destroyWorker", "(J)V", DestroyWorker),
      Method("declare", "(J[B)I", Declare),
      Method("step", "(JJ[JI)V", Step),
      Method("anyHasGradient", "([J)Z", AnyHasGradient),
      Method("reduce", "([B[J[J)J", Reduce),
      Method("broadcastAndClear", "([B[J)V", Broadcast),
  };
}

}  // namespace gradwire::jni
