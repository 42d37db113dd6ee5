#include "cc/testing/job.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_strided.h>

#include <cstdint>
#include <future>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/codec/compression.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire::testing {

void InThreads(int workers, absl::FunctionRef<void(int rank)> program) {
  std::vector<std::future<void>> threads;
  threads.reserve(workers);
  for (int rank = 0; rank < workers; ++rank) {
    threads.push_back(std::async(std::launch::async, [=] {
      at::set_num_threads(1);
      program(rank);
    }));
  }
  for (std::future<void>& each : threads) each.get();
}

RunOptions Compressing(const std::string& spec) {
  RunOptions options;
  if (!spec.empty()) options.compression = Compression::Parse(spec).value();
  return options;
}

std::string NewFolder() {
  return absl::StrCat(::testing::TempDir(), "/folder-", std::random_device()());
}

RunOptions Saving(RunOptions options, const std::string& folder, int64_t every_steps) {
  options.checkpoint = CheckpointOptions{folder, every_steps};
  return options;
}

TestWorker::TestWorker(const TensorMap& start, const Optimizer& optimizer, RunOptions options,
                       const Cluster& cluster) {
  options.cluster = cluster;
  server = ParameterServer::Create(optimizer, options).value();
  for (const auto& [name, value] : start) {
    const at::Tensor& copy = tensors[name] =
        at::empty_strided(value.sizes(), value.strides(), value.options()).copy_(value.detach());
    EXPECT_OK(value.requires_grad() ? server->Register(name, {copy.requires_grad_()})
                                    : server->RegisterBuffer(name, {copy}));
  }
}

absl::Status TestWorker::Step(const TensorMap& gradients, double rate) {
  for (const auto& [name, gradient] : gradients) {
    const at::Tensor& weight = tensors.at(name);
    weight.mutable_grad() =
        gradient.detach().to(weight.options(), /*non_blocking=*/false, /*copy=*/true);
  }
  return server->Step(rate);
}

TensorMap TestWorker::Values() const {
  TensorMap values;
  for (const auto& [name, tensor] : tensors) values[name] = tensor.detach().cpu().clone();
  return values;
}

::testing::AssertionResult AllNear(const TensorMap& actual, const TensorMap& expected,
                                   double tolerance) {
  if (actual.size() != expected.size())
    return ::testing::AssertionFailure()
           << actual.size() << " tensors, and not " << expected.size();
  for (const auto& [name, tensor] : expected) {
    if (::testing::AssertionResult result = Near(actual.at(name), tensor, tolerance); !result)
      return result << " in " << name;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace gradwire::testing
