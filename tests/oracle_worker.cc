// A worker whose result is known exactly. Its step number N adds N to its own column of the
// gradient, gradients are summed, and SGD has the rate 1. So each column of the weights is
// the negated sum of one worker's accepted pushes, in every row and on every shard.

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <iostream>
#include <memory>
#include <string>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/gradwire.h"
#include "cc/testing/faults.h"

ABSL_FLAG(int64_t, steps, 5000, "The step to stop at.");
ABSL_FLAG(std::string, until, "", "Stops sooner, once this file exists.");
ABSL_FLAG(std::string, checkpoint, "", "A folder.");
ABSL_FLAG(int64_t, every, 2, "The steps between checkpoints.");
ABSL_FLAG(std::string, compression, "exact", "A spec.");
ABSL_FLAG(int, min_workers, 1, "");
ABSL_FLAG(absl::Duration, timeout, absl::Seconds(8), "");
ABSL_FLAG(int64_t, fault_at, 0, "The step that has the fault.");
ABSL_FLAG(std::string, fault, "",
          "KILL or STOP, with one shard's push whole and another's half sent; or NAN.");

namespace gradwire {
namespace {

constexpr int64_t kRows = 200000;
constexpr int64_t kColumns = 4;

void RaiseInMidPush(Cluster& cluster, int signal, const std::atomic<int64_t>& step) {
  testing::Interceptor interceptor;
  interceptor.call = [&step, signal, calls = std::make_shared<std::atomic<int>>(0)](
                         testing::Line& link, absl::Span<const proto::ShardRequest> requests) {
    if (step == absl::GetFlag(FLAGS_fault_at) && requests[0].has_push() && ++*calls == 2) {
      link.Call(requests.first(requests.size() / 2)).IgnoreError();
      absl::SleepFor(absl::Milliseconds(200));
      raise(signal);
    }
    return link.Call(requests);
  };
  testing::Intercept(cluster, interceptor);
}

absl::Status Train(const at::Tensor& weights) {
  RunOptions options;
  GRADWIRE_ASSIGN_OR_RETURN(options.cluster, ClusterFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(options.compression,
                            Compression::Parse(absl::GetFlag(FLAGS_compression)));
  options.cluster.sum_over_workers = true;
  options.cluster.min_workers = absl::GetFlag(FLAGS_min_workers);
  options.cluster.timeout = absl::GetFlag(FLAGS_timeout);
  if (!absl::GetFlag(FLAGS_checkpoint).empty())
    options.checkpoint = {absl::GetFlag(FLAGS_checkpoint), absl::GetFlag(FLAGS_every)};
  const std::string fault = absl::GetFlag(FLAGS_fault);
  std::atomic<int64_t> step = -1;
  if (fault == "KILL" || fault == "STOP")
    RaiseInMidPush(options.cluster, fault == "KILL" ? SIGKILL : SIGSTOP, step);

  GRADWIRE_ASSIGN_OR_RETURN(const auto server, ParameterServer::Create({Sgd{}}, options));
  GRADWIRE_RETURN_IF_ERROR(server->Register("w", {weights}));
  GRADWIRE_RETURN_IF_ERROR(server->Resume());
  std::cout << "began at " << server->progress().steps << '\n';
  const std::string until = absl::GetFlag(FLAGS_until);
  while ((step = server->progress().steps + 1) <= absl::GetFlag(FLAGS_steps) &&
         !std::filesystem::exists(until)) {
    if (!until.empty()) absl::SleepFor(absl::Milliseconds(30));
    weights.mutable_grad() = at::zeros_like(weights);
    weights.grad().select(1, options.cluster.rank).fill_(step.load());
    if (fault == "NAN" && step == absl::GetFlag(FLAGS_fault_at))
      weights.grad()[kRows - 1].fill_(NAN);
    const uint64_t before = server->progress().dense_bytes;
    GRADWIRE_RETURN_IF_ERROR(server->Step(1));
    if (server->progress().dense_bytes > before) std::cout << "pushed " << step << ".\n";
  }
  return server->Finish();
}

}  // namespace
}  // namespace gradwire

int main(int argc, char** argv) try {
  absl::ParseCommandLine(argc, argv);
  at::set_num_threads(1);
  std::cout << std::unitbuf;
  const at::Tensor weights = at::zeros({gradwire::kRows, gradwire::kColumns}).requires_grad_();
  const absl::Status status = gradwire::Train(weights);
  if (!status.ok()) std::cout << "error: " << status.message() << '\n';
  std::cout << (weights.eq(weights[0]).all().item<bool>() ? "sums" : "torn");
  for (int64_t column = 0; column < gradwire::kColumns; ++column)
    std::cout << ' ' << -weights[0][column].item<int64_t>();
  std::cout << ".\n";
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
