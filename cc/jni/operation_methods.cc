#include <ATen/core/Tensor.h>

#include <string>

#include "absl/status/statusor.h"
#include "cc/base/status_macros.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/methods.h"
#include "cc/jni/tensor_handles.h"
#include "cc/tensor/averager.h"
#include "cc/tensor/norm.h"
#include "cc/tensor/operations.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire::jni {
namespace {

// Java gets copies, since a view would not keep a Java buffer alive.
absl::StatusOr<jlongArray> Copies(JNIEnv* env, absl::StatusOr<std::vector<at::Tensor>> views) {
  GRADWIRE_RETURN_IF_ERROR(views.status());
  for (at::Tensor& view : *views) view = view.clone(at::MemoryFormat::Contiguous);
  return NewHandles(env, *views);
}

absl::StatusOr<jlongArray> SplitTensor(JNIEnv* env, jlong tensor, jint parts, jint dimension) {
  return Copies(env, Split(FromHandle<at::Tensor>(tensor), parts, dimension));
}

absl::StatusOr<jlongArray> ShardTensor(JNIEnv* env, jlong tensor, jlong rows) {
  return Copies(env, ShardRows(FromHandle<at::Tensor>(tensor), rows));
}

absl::StatusOr<jlong> MergeTensors(JNIEnv* env, jlongArray parts, jint dimension) {
  GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor merged, Merge(ToTensors(env, parts), dimension));
  return NewHandle(merged);
}

absl::StatusOr<jdouble> TakeNorm(JNIEnv* env, jobjectArray names, jlongArray tensors) {
  return Norm(ToTensorMap(env, names, tensors));
}

absl::StatusOr<jdouble> Clip(JNIEnv* env, jobjectArray names, jlongArray tensors, jdouble max_norm,
                             jboolean each_alone) {
  return ClipByNorm(ToTensorMap(env, names, tensors), max_norm,
                    each_alone == JNI_TRUE ? ClipScope::kEachAlone : ClipScope::kAllTogether);
}

absl::StatusOr<jlong> Reduce(JNIEnv* /*env*/, jlong tensor, jint bits, jboolean brain) {
  const at::ScalarType narrow = brain == JNI_TRUE ? at::kBFloat16 : at::kHalf;
  GRADWIRE_ASSIGN_OR_RETURN(
      const at::Tensor result,
      ReducePrecision(FromHandle<at::Tensor>(tensor), bits == 16 ? narrow : at::kFloat));
  // DJL cannot hold bfloat16, and float32 holds every such value.
  return NewHandle(brain == JNI_TRUE ? result.to(at::kFloat) : result);
}

absl::StatusOr<jlong> CreateAverager(JNIEnv* /*env*/) { return ToHandle(new Averager); }

absl::Status AddToAverage(JNIEnv* env, jlong averager, jbyteArray worker, jobjectArray names,
                          jlongArray tensors, jdouble weight) {
  return FromHandle<Averager>(averager).Add(ToString(env, worker), ToTensorMap(env, names, tensors),
                                            weight);
}

absl::StatusOr<jlongArray> Average(JNIEnv* env, jlong averager, jobjectArray names) {
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap means, FromHandle<Averager>(averager).Mean());
  std::vector<at::Tensor> ordered;
  for (const std::string& name : ToStrings(env, names)) ordered.push_back(means.at(name));
  return NewHandles(env, ordered);
}

}  // namespace

std::vector<JNINativeMethod> OperationMethods() {
  return {
      Method("split", "(JII)[J", Guarded<SplitTensor>::Call),
      Method("shard", "(JJ)[J", Guarded<ShardTensor>::Call),
      Method("merge", "([JI)J", Guarded<MergeTensors>::Call),
      Method("norm", "([[B[J)D", Guarded<TakeNorm>::Call),
      Method("clip", "([[B[JDZ)D", Guarded<Clip>::Call),
      Method("reducePrecision", "(JIZ)J", Guarded<Reduce>::Call),
      Method("createAverager", "()J", Guarded<CreateAverager>::Call),
      Method("destroyAverager", "(J)V", Destroy<Averager>),
      Method("addToAverage", "(J[B[[B[JD)V", Guarded<AddToAverage>::Call),
      Method("average", "(J[[B)[J", Guarded<Average>::Call),
  };
}

}  // namespace gradwire::jni
