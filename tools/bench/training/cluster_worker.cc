// One process of a job that `//tools/bench -- cluster` times. Each answer is a line of numbers.
//
//   cluster_worker steps
//       For each line of input, makes a dense step on 64 MiB. gloo_worker.py is its peer.
//   cluster_worker train FOLDER SPEC RATE
//       Trains on Fashion-MNIST until it reaches 85%.

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/environment.h"
#include "cc/rpc/grpc_link.h"
#include "tools/bench/training/images.h"
#include "tools/bench/training/perceptron.h"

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

// Answers with the milliseconds, the weights' norm, the bytes moved and the first shard's bytes.
absl::Status Steps(RunOptions options) {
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
    const absl::Time start = absl::Now();
    GRADWIRE_RETURN_IF_ERROR(server->Step(0.001));
    const absl::Duration took = absl::Now() - start;
    GRADWIRE_RETURN_IF_ERROR(server->AllGather("").status());
    const ParameterServer::Progress after = server->progress();
    GRADWIRE_ASSIGN_OR_RETURN(const uint64_t shard_bytes, FirstShardBytes(options.cluster));
    std::cout << absl::StrCat(
                     absl::ToDoubleMilliseconds(took), " ", weights.detach().norm().item<double>(),
                     " ", after.bytes_up + after.bytes_down - before.bytes_up - before.bytes_down,
                     " ", shard_bytes, "\n")
              << std::flush;
  }
  return absl::OkStatus();
}

// Answers with the seconds, the accuracy and the steps.
absl::Status TrainToTarget(Training training, const std::string& folder, const std::string& spec,
                           const std::string& rate) {
  GRADWIRE_ASSIGN_OR_RETURN(const ImageSet images, ReadImageSet(folder));
  GRADWIRE_ASSIGN_OR_RETURN(training.options.compression, Compression::Parse(spec));
  if (!absl::SimpleAtod(rate, &training.rate)) return Invalid(rate, " is not a rate");
  training.test_every = 20;
  training.target = 0.85;
  GRADWIRE_ASSIGN_OR_RETURN(const Outcome outcome, Train(training, images));
  std::cout << outcome.seconds << ' ' << outcome.accuracy << ' ' << outcome.progress.steps << '\n';
  return absl::OkStatus();
}

absl::Status Run(const std::vector<std::string>& words) {
  Training training;
  GRADWIRE_ASSIGN_OR_RETURN(training.options.cluster, ClusterFromEnvironment());
  if (words.size() == 1 && words[0] == "steps") return Steps(training.options);
  if (words.size() == 4 && words[0] == "train")
    return TrainToTarget(training, words[1], words[2], words[3]);
  return Invalid("usage: cluster_worker steps | train FOLDER SPEC RATE");
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  const absl::Status status =
      gradwire::CatchAsStatus([&] { return gradwire::bench::Run({argv + 1, argv + argc}); });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
