#include "cc/sim/trainer.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"
#include "cc/optim/optimizer.h"
#include "cc/worker/parameter_server.h"
#include "cc/worker/run_options.h"

namespace gradwire::sim {
namespace {

// Each tensor is a matrix, if its size allows that.
at::Tensor TensorOf(const Values& values, size_t number, int64_t size) {
  const int64_t width = size % 8 == 0 ? 8 : 1;
  at::Tensor tensor = at::empty({size / width, width}, at::kFloat);
  std::copy_n(&values.at(number * size), size, tensor.mutable_data_ptr<float>());
  return tensor;
}

}  // namespace

struct Trainer::State {
  double rate;
  bool overlaps;
  std::vector<at::Tensor> model;
  std::unique_ptr<ParameterServer> server;
};

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const Recipe& recipe,
                                                         const Cluster& cluster, FileSystem* files,
                                                         const Values& weights) {
  RunOptions options;
  options.cluster = cluster;
  options.skip_non_finite = true;
  options.clip_global_norm = recipe.clip_global_norm;
  if (!recipe.compression.empty()) {
    GRADWIRE_ASSIGN_OR_RETURN(options.compression, Compression::Parse(recipe.compression));
  }
  if (recipe.checkpoint_every) {
    CheckpointOptions& checkpoint = options.checkpoint.emplace();
    checkpoint.folder = "/checkpoints";
    checkpoint.every_steps = *recipe.checkpoint_every;
    checkpoint.keep = 2;
    checkpoint.files = files;
  }
  auto state = std::make_unique<State>(
      State{recipe.adam ? 0.125 : 1, options.compression && options.compression->overlap});
  GRADWIRE_ASSIGN_OR_RETURN(
      state->server,
      ParameterServer::Create(recipe.adam ? Optimizer{Adam{}} : Optimizer{Sgd{}}, options));
  for (int number = 0; number < recipe.tensors; ++number) {
    state->model.push_back(TensorOf(weights, number, recipe.tensor_size).requires_grad_());
    GRADWIRE_RETURN_IF_ERROR(
        state->server->Register(absl::StrCat("w", number), {state->model.back()}));
  }
  return absl::WrapUnique(new Trainer(std::move(state)));
}

Trainer::Trainer(std::unique_ptr<State> state) : state_(std::move(state)) {}

Trainer::~Trainer() = default;

absl::Status Trainer::Resume() { return state_->server->Resume(); }

absl::Status Trainer::Step(const Values& gradients) {
  for (size_t number = 0; number < state_->model.size(); ++number) {
    const at::Tensor& weight = state_->model[number];
    const at::Tensor gradient = TensorOf(gradients, number, weight.numel());
    if (state_->overlaps) {
      weight.backward(gradient);
    } else {
      weight.mutable_grad() = gradient;
    }
  }
  return state_->server->Step(state_->rate);
}

absl::StatusOr<std::map<int, std::string>> Trainer::AllGather(std::string bytes) {
  return state_->server->AllGather(std::move(bytes));
}

absl::Status Trainer::SaveCheckpoint() { return state_->server->SaveCheckpoint(); }

absl::Status Trainer::Stop() { return state_->server->Stop(); }

absl::Status Trainer::Finish() { return state_->server->Finish(); }

Values Trainer::weights() const {
  Values values;
  for (const at::Tensor& each : state_->model) {
    const auto* first = each.const_data_ptr<float>();
    values.insert(values.end(), first, first + each.numel());
  }
  return values;
}

int Trainer::steps() const { return static_cast<int>(state_->server->progress().steps); }

int Trainer::skipped_steps() const {
  return static_cast<int>(state_->server->progress().skipped_steps);
}

std::string Trainer::choice() const { return state_->server->progress().chosen_compression; }

void PinLibTorch() {
  if (at::get_num_threads() != 1) at::set_num_threads(1);
  // Checkpoints hold its state.
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(0);
}

}  // namespace gradwire::sim
