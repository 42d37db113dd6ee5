#include "cc/base/status_macros.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"
#include "cc/tensor/averager.h"
#include "cc/tensor/norm.h"
#include "cc/tensor/operations.h"

namespace gradwire::jni {
namespace {

using Tensors = std::vector<at::Tensor>;

// Java gets copies, since a view would not keep a Java buffer alive.
absl::StatusOr<Tensors> Copies(absl::StatusOr<Tensors> views) {
  GRADWIRE_RETURN_IF_ERROR(views.status());
  for (at::Tensor& view : *views) view = view.clone(at::MemoryFormat::Contiguous);
  return views;
}

absl::StatusOr<Tensors> SplitTensor(const at::Tensor& tensor, jint parts, jint dimension) {
  return Copies(Split(tensor, parts, dimension));
}

absl::StatusOr<Tensors> ShardTensor(const at::Tensor& tensor, jlong rows) {
  return Copies(ShardRows(tensor, rows));
}

absl::StatusOr<at::Tensor> MergeTensors(const Tensors& parts, jint dimension) {
  return Merge(parts, dimension);
}

absl::StatusOr<double> Clip(const TensorMap& tensors, double max_norm, bool each_alone) {
  return ClipByNorm(tensors, max_norm,
                    each_alone ? ClipScope::kEachAlone : ClipScope::kAllTogether);
}

absl::StatusOr<at::Tensor> Reduce(const at::Tensor& tensor, jint bits, bool brain) {
  const at::ScalarType narrow = brain ? at::kBFloat16 : at::kHalf;
  GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor result,
                            ReducePrecision(tensor, bits == 16 ? narrow : at::kFloat));
  // DJL cannot hold bfloat16, and float32 holds every such value.
  return brain ? result.to(at::kFloat) : result;
}

absl::Status AddToAverage(Averager& averager, const std::string& worker, const TensorMap& tensors,
                          double weight) {
  return averager.Add(worker, tensors, weight);
}

absl::StatusOr<Tensors> Average(Averager& averager, const std::vector<std::string>& names) {
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap means, averager.Mean());
  Tensors ordered;
  for (const std::string& name : names) ordered.push_back(means.at(name));
  return ordered;
}

std::unique_ptr<Averager> CreateAverager() { return std::make_unique<Averager>(); }

}  // namespace

std::vector<JNINativeMethod> OperationMethods() {
  return {
      Method<SplitTensor>("split"),
      Method<ShardTensor>("shard"),
      Method<MergeTensors>("merge"),
      Method<Norm>("norm"),
      Method<Clip>("clip"),
      Method<Reduce>("reducePrecision"),
      Method<CreateAverager>("createAverager"),
      Method<Destroy<Averager>>("destroyAverager"),
      Method<AddToAverage>("addToAverage"),
      Method<Average>("average"),
  };
}

}  // namespace gradwire::jni
