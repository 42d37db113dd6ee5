// The C++ of the last release's manual, which must go on compiling. A function's parameters are
// what its block takes for granted. It is never run. Change it only with an entry in CHANGELOG.md.

#include <ATen/core/Tensor.h>
#include <torch/ordered_dict.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "cc/gradwire.h"

// NOLINTBEGIN: it is written as the manual had it.
// Outside the namespace gradwire, as a reader's code is.
namespace released {

// What the blocks use of torch::nn::Module, without its slow header.
struct Module {
  torch::OrderedDict<std::string, at::Tensor> named_parameters() const;
  torch::OrderedDict<std::string, at::Tensor> named_buffers() const;
};

struct Batch {};

at::Tensor LossOf(const Module* model, const Batch& batch);

void Loop(const Module* model, const std::vector<Batch>& batches) {
  auto server = gradwire::ParameterServer::Create({gradwire::Adam{}}).value();
  absl::Status status = server->RegisterAll(model->named_parameters());

  for (const auto& batch : batches) {
    LossOf(model, batch).backward();
    status = server->Step(/*rate=*/0.001);  // also zeroes the gradients
  }
}

void Settings() {
  gradwire::Optimizer optimizer{gradwire::AdamW{/*beta1=*/0.9, /*beta2=*/0.95}};
  optimizer.weight_decay = 0.1;  // 0 by default, for AdamW too
  optimizer.clip = 1;
}

void Schedule(gradwire::ParameterServer* server, absl::Status& status) {
  status = server->Step(
      [](absl::string_view /*name*/, int64_t count) { return 0.1 / std::sqrt(count); });
}

void SeveralDevices(gradwire::ParameterServer* server, absl::Status& status,
                    const at::Tensor& weight_on_gpu0, const at::Tensor& weight_on_gpu1) {
  status = server->Register("fc.weight", {weight_on_gpu0, weight_on_gpu1});
}

void Checkpoints(const Module* model, absl::Status& status, int64_t total) {
  gradwire::RunOptions options;
  options.clip_global_norm = 1;
  options.checkpoint = {"ckpt", /*every_steps=*/500};
  auto server = gradwire::ParameterServer::Create({gradwire::Adam{}}, options).value();

  status = server->RegisterAll(model->named_parameters());
  status = server->RegisterAllBuffers(model->named_buffers());
  status = server->Resume();

  for (int64_t step = server->progress().steps; step < total; ++step) {
  }
  status = server->SaveCheckpoint();
}

void Clusters(gradwire::ParameterServer* server, absl::Status& status) {
  gradwire::RunOptions options;
  options.compression = gradwire::Compression::Parse("topk:0.01,values=bf16").value();
  options.cluster = gradwire::ClusterFromEnvironment().value();
  // Create and register as above, and then
  status = server->Resume();  // joins, and takes worker 0's weights

  status = server->Finish();  // leaves every worker with the same weights
}

absl::Status Formats(const at::Tensor& tensor) {
#include "cc/gradwire.h"

  GRADWIRE_ASSIGN_OR_RETURN(std::string message, gradwire::SerializeTensor(tensor));
  GRADWIRE_ASSIGN_OR_RETURN(at::Tensor copy, gradwire::DeserializeTensor(message));

  GRADWIRE_ASSIGN_OR_RETURN(auto file, gradwire::FileSystem::Posix().Create("state.gwt"));
  GRADWIRE_RETURN_IF_ERROR(gradwire::WriteTensorFile({{"weight", tensor}}, *file));
  return absl::OkStatus();
}

absl::Status CompressedTensors(const at::Tensor& gradient, at::Tensor& residual, uint64_t seed) {
  GRADWIRE_ASSIGN_OR_RETURN(gradwire::CodecPtr codec,
                            gradwire::ParseCodec("topk:0.01,values=bf16"));
  GRADWIRE_ASSIGN_OR_RETURN(std::string message,
                            gradwire::Compress(*codec, gradient, seed, &residual));
  GRADWIRE_ASSIGN_OR_RETURN(at::Tensor sparse, gradwire::Decompress(message));
  return absl::OkStatus();
}

}  // namespace released
// NOLINTEND
