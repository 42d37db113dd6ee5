// The native methods of dev.gradwire.Checkpoints, and what else only checkpoints need.

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/serving.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"
#include "cc/jni/module_buffers.h"
#include "cc/jni/module_graph.h"
#include "cc/rpc/cluster_spec.h"
#include "cc/rpc/environment.h"
#include "cc/rpc/file_dial.h"
#include "proto/run.pb.h"

namespace gradwire::jni {
namespace {

// Reading checkpoints takes no place in a job, so a launcher's variables do not count.
absl::StatusOr<proto::ClusterSpec> FileServerFromEnvironment() {
  if (ProcessEnvironment("GRADWIRE_FILES").empty()) return proto::ClusterSpec();
  return ClusterSpecFromEnvironment([](const char* name) {
    return absl::StartsWith(name, "GRADWIRE_") ? ProcessEnvironment(name) : "";
  });
}

// Calls `use` with the files of the cluster's file server, or else with this machine's.
template <class Use>
auto WithFiles(const proto::ClusterSpec& spec, Use use) -> decltype(use(FileSystem::Posix())) {
  if (spec.file_server().empty()) return use(FileSystem::Posix());
  GRADWIRE_ASSIGN_OR_RETURN(
      const std::unique_ptr<FileSystem> files,
      DialFileServer(spec.file_server(), ToSecurity(spec.security()), ToCluster(spec).timeout));
  return use(*files);
}

absl::Status Load(const proto::ClusterSpec& spec, const std::string& path, bool ema,
                  const std::string& prefix, const TensorMap& parameters,
                  const std::vector<std::string>& prefixes, const std::vector<int64_t>& modules) {
  ModuleBuffers finder;
  std::vector<ModelTensor> found;
  for (size_t i = 0; i < modules.size(); ++i) finder.Add(modules[i], prefixes.at(i), found);
  TensorMap buffers;
  for (const ModelTensor& each : found) buffers[each.name] = each.replicas[0];
  absl::Status status = WithFiles(spec, [&](FileSystem& files) {
    return LoadWeights(path, parameters, buffers, {ema, prefix, /*module_names=*/false, &files});
  });
  finder.Finish();
  return status;
}

absl::Status Export(const proto::ClusterSpec& spec, const std::string& path, bool ema,
                    const std::string& prefix, const std::string& file) {
  return WithFiles(spec, [&](FileSystem& files) {
    return ExportWeights(path, file, {ema, prefix, /*module_names=*/true, &files});
  });
}

absl::StatusOr<proto::StepList> Steps(const proto::ClusterSpec& spec, const std::string& folder) {
  const auto list_steps = [&](FileSystem& files) { return CheckpointSteps(folder, files); };
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, WithFiles(spec, list_steps));
  proto::StepList list;
  list.mutable_steps()->Assign(steps.begin(), steps.end());
  return list;
}

absl::Status Back(const proto::ClusterSpec& spec, const std::string& folder, int64_t step) {
  return WithFiles(spec, [&](FileSystem& files) { return GoBack(folder, step, files); });
}

}  // namespace

std::vector<JNINativeMethod> ServingMethods() {
  return {
      Method<Load>("loadWeights"),
      Method<Export>("exportWeights"),
      Method<Steps>("checkpointSteps"),
      Method<Back>("goBack"),
      Method<KeepGraph>("keepGraph"),
      Method<FileServerFromEnvironment>("fileServerFromEnvironment"),
  };
}

}  // namespace gradwire::jni
