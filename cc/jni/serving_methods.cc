// The native methods of dev.gradwire.Checkpoints.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/serving.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"
#include "cc/jni/module_buffers.h"
#include "proto/run.pb.h"

namespace gradwire::jni {
namespace {

absl::StatusOr<std::unique_ptr<TensorMap>> Read(const std::string& path, bool ema,
                                                const std::string& prefix) {
  GRADWIRE_ASSIGN_OR_RETURN(TensorMap weights, ReadWeights(path, {ema, prefix}));
  return std::make_unique<TensorMap>(std::move(weights));
}

absl::StatusOr<at::Tensor> WeightNamed(TensorMap& weights, const std::string& name) {
  if (const auto found = weights.find(name); found != weights.end()) return found->second;
  return absl::FailedPreconditionError(absl::StrCat(
      "the checkpoint was made for another model: ", Quoted(name), " is absent there"));
}

absl::Status Assign(TensorMap& weights, const TensorMap& parameters,
                    const std::vector<std::string>& prefixes, const std::vector<int64_t>& modules) {
  ModuleBuffers finder;
  std::vector<ModelTensor> found;
  for (size_t i = 0; i < modules.size(); ++i) finder.Add(modules[i], prefixes.at(i), found);
  TensorMap buffers;
  for (const ModelTensor& each : found) buffers[each.name] = each.replicas[0];
  absl::Status status = AssignWeights(weights, parameters, buffers);
  finder.Finish();
  return status;
}

absl::Status Export(const std::string& path, bool ema, const std::string& prefix,
                    const std::string& file) {
  return ExportWeights(path, file, {ema, prefix, /*module_names=*/true});
}

absl::StatusOr<proto::StepList> Steps(const std::string& folder) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, CheckpointSteps(folder));
  proto::StepList list;
  list.mutable_steps()->Assign(steps.begin(), steps.end());
  return list;
}

}  // namespace

std::vector<JNINativeMethod> ServingMethods() {
  return {
      Method<Read>("readWeights"),      Method<WeightNamed>("weightNamed"),
      Method<Assign>("assignWeights"),  Method<Export>("exportWeights"),
      Method<Steps>("checkpointSteps"), Method<GoBack>("goBack"),
  };
}

}  // namespace gradwire::jni
