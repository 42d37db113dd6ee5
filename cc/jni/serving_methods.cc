// The native methods of dev.gradwire.Checkpoints, and what else only checkpoints need.

#include <string>
#include <vector>

#include "cc/base/status_macros.h"
#include "cc/checkpoint/serving.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"
#include "cc/jni/module_buffers.h"
#include "cc/jni/module_graph.h"
#include "proto/run.pb.h"

namespace gradwire::jni {
namespace {

absl::Status Load(const std::string& path, bool ema, const std::string& prefix,
                  const TensorMap& parameters, const std::vector<std::string>& prefixes,
                  const std::vector<int64_t>& modules) {
  ModuleBuffers finder;
  std::vector<ModelTensor> found;
  for (size_t i = 0; i < modules.size(); ++i) finder.Add(modules[i], prefixes.at(i), found);
  TensorMap buffers;
  for (const ModelTensor& each : found) buffers[each.name] = each.replicas[0];
  absl::Status status = LoadWeights(path, parameters, buffers, {ema, prefix});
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
      Method<Load>("loadWeights"),      Method<Export>("exportWeights"),
      Method<Steps>("checkpointSteps"), Method<GoBack>("goBack"),
      Method<KeepGraph>("keepGraph"),
  };
}

}  // namespace gradwire::jni
