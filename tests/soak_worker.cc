// The worker of Soak.java, and its auditor. Gradients are small whole numbers, they are summed,
// and SGD has the rate 1, so float32 arithmetic is exact: what the residuals hold, less the
// weights, must be the sum of every gradient.
//
//   soak_worker train FOLDER    until the file FOLDER.stop exists
//   soak_worker audit FOLDER    the newest checkpoint
//   soak_worker survive FILE    with two copies, until FILE exists. It checks each step itself
//   soak_worker visit MIB       three steps of Adam, on a model of that size
//   soak_worker save MIB        the same, with the peak size before and after a checkpoint
//   soak_worker stay MIB        six visits in turn, with the resident size after each

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>
#include <malloc.h>

#include <cstdint>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/gradwire.h"

namespace gradwire {
namespace {

constexpr int kWorkers = 4;
constexpr int64_t kSize = 300000;

at::Tensor Gradient(int rank, int64_t step) {
  static const at::Tensor noise =
      at::randint(-8, 9, {2 * kSize}, at::detail::createCPUGenerator(0), at::kFloat);
  // A prime stride gives each gradient another window of the noise.
  return noise.narrow(0, (step * kWorkers + rank) * 7919 % kSize, kSize).clone();
}

absl::Status Train(const std::string& folder) {
  RunOptions options;
  GRADWIRE_ASSIGN_OR_RETURN(options.cluster, ClusterFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(options.compression, Compression::Parse("up=topk:0.01; send=gradient"));
  options.cluster.sum_over_workers = true;
  // A job that went on without a worker would lose that one's residual.
  options.cluster.min_workers = kWorkers;
  options.cluster.timeout = absl::Seconds(20);
  options.checkpoint = {folder, /*every_steps=*/25};

  const at::Tensor weights = at::zeros({kSize}).requires_grad_();
  GRADWIRE_ASSIGN_OR_RETURN(const auto server, ParameterServer::Create({Sgd{}}, options));
  GRADWIRE_RETURN_IF_ERROR(server->Register("w", {weights}));
  GRADWIRE_RETURN_IF_ERROR(server->Resume());
  while (!std::filesystem::exists(folder + ".stop")) {
    weights.mutable_grad() = Gradient(options.cluster.rank, server->progress().steps);
    GRADWIRE_RETURN_IF_ERROR(server->Step(1));
    absl::SleepFor(absl::Milliseconds(40));
  }
  return absl::OkStatus();
}

// Each worker counts its steps in a column of its own, in every row and so on every shard.
absl::Status Survive(const std::string& stop) {
  RunOptions options;
  GRADWIRE_ASSIGN_OR_RETURN(options.cluster, ClusterFromEnvironment());
  options.cluster.sum_over_workers = true;
  options.cluster.timeout = absl::Seconds(6);
  options.cluster.start_timeout = absl::Minutes(2);
  const int rank = options.cluster.rank;
  const at::Tensor weights = at::zeros({kSize / kWorkers, kWorkers}).requires_grad_();
  const at::Tensor counts = weights.detach();
  GRADWIRE_ASSIGN_OR_RETURN(const auto server, ParameterServer::Create({Sgd{}}, options));
  GRADWIRE_RETURN_IF_ERROR(server->Register("w", {weights}));
  GRADWIRE_RETURN_IF_ERROR(server->Resume());
  while (!std::filesystem::exists(stop)) {
    const int64_t step = server->progress().steps;
    const at::Tensor before = counts[0].clone();
    weights.mutable_grad() = at::zeros(weights.sizes());
    weights.grad().select(1, rank).fill_(-1);
    GRADWIRE_RETURN_IF_ERROR(server->Step(1));
    if (!counts.eq(counts[0]).all().item<bool>())
      return Invalid("step ", step, " is applied in part");
    // One that has had to join again is at a later step.
    const at::Tensor added = counts[0] - before;
    if (server->progress().steps == step + 1 &&
        (added[rank].item<float>() != 1 || added.max().item<float>() > 1 ||
         added.min().item<float>() < 0))
      return Invalid("step ", step, " has lost a gradient, or has one twice");
    absl::SleepFor(absl::Milliseconds(10));
  }
  GRADWIRE_RETURN_IF_ERROR(server->Finish());
  std::cout << "ends with the counts";
  for (int each = 0; each < kWorkers; ++each) std::cout << ' ' << counts[0][each].item<int64_t>();
  std::cout << '\n';
  return absl::OkStatus();
}

void PrintSize(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.rfind(key, 0) == 0) std::cout << line << '\n';
  }
}

absl::Status Visit(int64_t mebibytes, bool saves = false) {
  RunOptions options;
  if (saves) options.checkpoint = CheckpointOptions{"checkpoints"};
  GRADWIRE_ASSIGN_OR_RETURN(options.cluster, ClusterFromEnvironment());
  options.cluster.timeout = absl::Seconds(8);
  const at::Tensor weights = at::zeros({mebibytes << 18}).requires_grad_();
  GRADWIRE_ASSIGN_OR_RETURN(const auto server, ParameterServer::Create({Adam{}}, options));
  GRADWIRE_RETURN_IF_ERROR(server->Register("w", {weights}));
  GRADWIRE_RETURN_IF_ERROR(server->Resume());
  weights.mutable_grad() = at::zeros({weights.numel()});
  for (int step = 0; step < 3; ++step) {
    weights.grad().fill_(1);
    GRADWIRE_RETURN_IF_ERROR(server->Step(1));
  }
  if (saves) {
    std::ofstream("/proc/self/clear_refs") << "5";
    PrintSize("VmHWM");
    GRADWIRE_RETURN_IF_ERROR(server->SaveCheckpoint());
    PrintSize("VmHWM");
  }
  return server->Finish();
}

absl::Status Stay(int64_t mebibytes) {
  for (int job = 0; job < 6; ++job) {
    GRADWIRE_RETURN_IF_ERROR(Visit(mebibytes));
    malloc_trim(0);  // The program's own tensors were freed after the job.
    PrintSize("RssAnon");
  }
  return absl::OkStatus();
}

absl::Status Audit(const std::string& folder) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto paths, ListCheckpoints(FileSystem::Posix(), folder));
  if (paths.empty()) return Invalid("there is no checkpoint");
  GRADWIRE_ASSIGN_OR_RETURN(const Checkpoint last, ReadCheckpoint(FileSystem::Posix(), paths[0]));
  const at::Tensor missing = last.parts.at(kModelPart).at("w").clone();
  for (int rank = 0; rank < kWorkers; ++rank) {
    missing.sub_(last.parts.at("worker-" + std::to_string(rank)).at("exchange/w/residual"));
    for (int64_t step = 0; step < last.run.step(); ++step) missing.add_(Gradient(rank, step));
  }
  const auto wrong = missing.count_nonzero().item<int64_t>();
  if (wrong > 0) return Invalid(wrong, " elements are wrong at step ", last.run.step());
  std::cout << "Weights and residuals account for every gradient of " << last.run.step()
            << " steps.\n";
  return absl::OkStatus();
}

absl::Status RunMode(const std::string& mode, const std::string& argument) {
  if (mode == "survive") return Survive(argument);
  if (mode == "visit") return Visit(std::stoll(argument));
  if (mode == "save") return Visit(std::stoll(argument), /*saves=*/true);
  if (mode == "stay") return Stay(std::stoll(argument));
  return mode == "train" ? Train(argument) : Audit(argument);
}

}  // namespace
}  // namespace gradwire

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  at::set_num_threads(1);
  const absl::Status status = gradwire::RunMode(argv[1], argv[2]);
  if (!status.ok()) std::cout << "error: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
