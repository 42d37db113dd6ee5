#include "cc/jni/operation_methods.h"

#include <ATen/core/Tensor.h>

#include <string>

#include "absl/status/statusor.h"
#include "cc/base/status_macros.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/tensor_handles.h"
#include "cc/tensor/averager.h"
#include "cc/tensor/norm.h"
#include "cc/tensor/partition.h"
#include "cc/tensor/precision.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire::jni {
namespace {

// Java gets copies, since a view would not keep a Java buffer alive.
absl::StatusOr<jlongArray> Copies(JNIEnv* env, absl::StatusOr<std::vector<at::Tensor>> views) {
  GRADWIRE_RETURN_IF_ERROR(views.status());
  for (at::Tensor& view : *views) view = view.clone(at::MemoryFormat::Contiguous);
  return NewHandles(env, *views);
}

jlongArray SplitTensor(JNIEnv* env, jclass /*type*/, jlong tensor, jint parts, jint dimension) {
  return ValueOrThrow<jlongArray>(
      env, [&] { return Copies(env, Split(FromHandle<at::Tensor>(tensor), parts, dimension)); });
}

jlongArray ShardTensor(JNIEnv* env, jclass /*type*/, jlong tensor, jlong rows) {
  return ValueOrThrow<jlongArray>(
      env, [&] { return Copies(env, ShardRows(FromHandle<at::Tensor>(tensor), rows)); });
}

jlong MergeTensors(JNIEnv* env, jclass /*type*/, jlongArray parts, jint dimension) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor merged, Merge(ToTensors(env, parts), dimension));
    return NewHandle(merged);
  });
}

jdouble TakeNorm(JNIEnv* env, jclass /*type*/, jobjectArray names, jlongArray tensors) {
  return ValueOrThrow<jdouble>(env, [&] { return Norm(ToTensorMap(env, names, tensors)); });
}

jdouble Clip(JNIEnv* env, jclass /*type*/, jobjectArray names, jlongArray tensors, jdouble max_norm,
             jboolean each_alone) {
  return ValueOrThrow<jdouble>(env, [&] {
    return ClipByNorm(ToTensorMap(env, names, tensors), max_norm,
                      each_alone == JNI_TRUE ? ClipScope::kEachAlone : ClipScope::kAllTogether);
  });
}

jlong Reduce(JNIEnv* env, jclass /*type*/, jlong tensor, jint bits, jboolean brain) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    const at::ScalarType narrow = brain == JNI_TRUE ? at::kBFloat16 : at::kHalf;
    GRADWIRE_ASSIGN_OR_RETURN(
        const at::Tensor result,
        ReducePrecision(FromHandle<at::Tensor>(tensor), bits == 16 ? narrow : at::kFloat));
    // DJL cannot hold bfloat16, and float32 holds every such value.
    return NewHandle(brain == JNI_TRUE ? result.to(at::kFloat) : result);
  });
}

jlong CreateAverager(JNIEnv* env, jclass /*type*/) {
  return ValueOrThrow<jlong>(env, [] { return ToHandle(new Averager); });
}

void DestroyAverager(JNIEnv* /*env*/, jclass /*type*/, jlong averager) {
  delete &FromHandle<Averager>(averager);
}

void AddToAverage(JNIEnv* env, jclass /*type*/, jlong averager, jbyteArray worker,
                  jobjectArray names, jlongArray tensors, jdouble weight) {
  CallOrThrow(env, [&] {
    return FromHandle<Averager>(averager).Add(ToString(env, worker),
                                              ToTensorMap(env, names, tensors), weight);
  });
}

jlongArray Average(JNIEnv* env, jclass /*type*/, jlong averager, jobjectArray names) {
  return ValueOrThrow<jlongArray>(env, [&]() -> absl::StatusOr<jlongArray> {
    GRADWIRE_ASSIGN_OR_RETURN(const TensorMap means, FromHandle<Averager>(averager).Mean());
    std::vector<at::Tensor> ordered;
    for (const std::string& name : ToStrings(env, names)) ordered.push_back(means.at(name));
    return NewHandles(env, ordered);
  });
}

}  // namespace

std::vector<JNINativeMethod> OperationMethods() {
  return {
      Method("split", "(JII)[J", SplitTensor),
      Method("shard", "(JJ)[J", ShardTensor),
      Method("merge", "([JI)J", MergeTensors),
      Method("norm", "([[B[J)D", TakeNorm),
      Method("clip", "([[B[JDZ)D", Clip),
      Method("reducePrecision", "(JIZ)J", Reduce),
      Method("createAverager", "()J", CreateAverager),
      Method("destroyAverager", "(J)V", DestroyAverager),
      Method("addToAverage", "(J[B[[B[JD)V", AddToAverage),
      Method("average", "(J[[B)[J", Average),
  };
}

}  // namespace gradwire::jni
