// One process of a job that `//tools/bench -- cluster` times. Each answer is a line of numbers.
//
//   cluster_worker steps SPEC
//       For each line of input, makes a step on 64 MiB. gloo_worker.py is the peer of `exact`.
//   cluster_worker pace FOLDER STEPS
//       For each line "SPEC RATE SEED", times so many steps of training on Fashion-MNIST.

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <atomic>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/engine/fast_operators.h"
#include "cc/engine/tensor_cache.h"
#include "cc/rpc/environment.h"
#include "cc/rpc/grpc_link.h"
#include "tools/bench/training/counting_network.h"
#include "tools/bench/training/images.h"
#include "tools/bench/training/training.h"

namespace gradwire::bench {
namespace {

constexpr int64_t kElements = 1 << 24;

absl::StatusOr<uint64_t> FirstShardBytes(const Cluster& cluster) {
  GRADWIRE_ASSIGN_OR_RETURN(const Security security, SecurityFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(const Dialer dialer,
                            Dialer::Create(security, cluster.timeout, cluster.timeout));
  GRADWIRE_ASSIGN_OR_RETURN(const proto::JobStatus status, dialer.FetchStatus(cluster.address));
  return status.shard_bytes();
}

// Answers with the milliseconds, the weights' norm, the bytes moved, the first shard's bytes and
// the messages.
absl::Status Steps(RunOptions options, const std::string& spec) {
  std::atomic<uint64_t> messages = 0;
  CountMessages(options.cluster, messages);
  GRADWIRE_ASSIGN_OR_RETURN(options.compression, Compression::Parse(spec));
  options.cluster.sum_over_workers = true;
  const at::Tensor weights = at::zeros({kElements}).requires_grad_();
  const at::Tensor pattern =
      at::arange(kElements, at::kFloat).mul_(options.cluster.rank + 1).cos_();
  weights.mutable_grad() = at::zeros({kElements});
  GRADWIRE_ASSIGN_OR_RETURN(const auto server, ParameterServer::Create({Adam{}}, options));
  GRADWIRE_RETURN_IF_ERROR(server->Register("w", {weights}));
  GRADWIRE_RETURN_IF_ERROR(server->Resume());
  for (std::string line; std::getline(std::cin, line);) {
    weights.grad().add_(pattern).add_(weights.detach());
    const ParameterServer::Progress before = server->progress();
    GRADWIRE_RETURN_IF_ERROR(server->AllGather("").status());
    messages = 0;
    const absl::Time start = absl::Now();
    GRADWIRE_RETURN_IF_ERROR(server->Step(0.001));
    const absl::Duration took = absl::Now() - start;
    GRADWIRE_RETURN_IF_ERROR(server->AllGather("").status());
    const ParameterServer::Progress after = server->progress();
    GRADWIRE_ASSIGN_OR_RETURN(const uint64_t shard_bytes, FirstShardBytes(options.cluster));
    std::cout << absl::StrCat(
                     absl::ToDoubleMilliseconds(took), " ", weights.detach().norm().item<double>(),
                     " ", after.bytes_up + after.bytes_down - before.bytes_up - before.bytes_down,
                     " ", shard_bytes, " ", messages.load(), "\n")
              << std::flush;
  }
  return absl::OkStatus();
}

// Answers with the seconds, the accuracy, the steps, a step's median milliseconds, and its bytes.
absl::Status TrainEach(Training training, const std::string& folder) {
  GRADWIRE_ASSIGN_OR_RETURN(const ImageSet images, ReadImageSet(folder));
  at::Context::setFlushDenormal(true);
  training.options.release_gradients = true;
  const TensorCache cache;
  const FastOperators operators;
  for (std::string spec; std::cin >> spec >> training.rate >> training.options.seed;) {
    GRADWIRE_ASSIGN_OR_RETURN(training.options.compression, Compression::Parse(spec));
    GRADWIRE_ASSIGN_OR_RETURN(Outcome outcome, Train(training, PerceptronOn(images)));
    absl::c_sort(outcome.step_seconds);
    std::cout << outcome.seconds << ' ' << outcome.accuracy << ' ' << outcome.progress.steps << ' '
              << 1000 * outcome.step_seconds[outcome.step_seconds.size() / 2] << ' '
              << outcome.last_step_bytes << '\n'
              << std::flush;
  }
  return absl::OkStatus();
}

absl::Status Run(const std::vector<std::string>& words) {
  Training training;
  GRADWIRE_ASSIGN_OR_RETURN(training.options.cluster, ClusterFromEnvironment());
  if (words.size() == 2 && words[0] == "steps") return Steps(training.options, words[1]);
  if (words.size() != 3 || words[0] != "pace")
    return Invalid("usage: cluster_worker steps SPEC | pace FOLDER STEPS");
  training.most_steps = std::stoi(words[2]);
  return TrainEach(training, words[1]);
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  const absl::Status status =
      gradwire::CatchAsStatus([&] { return gradwire::bench::Run({argv + 1, argv + argc}); });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
