#include "tools/bench/training/perceptron.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randperm.h>
#include <c10/core/GradMode.h>

#include <cmath>
#include <cstddef>
#include <future>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/in_process.h"

namespace gradwire::bench {
namespace {

class Perceptron {
 public:
  Perceptron(const Training& training, const Images& images, const at::Generator& generator) {
    std::vector<int64_t> widths = training.hidden;
    widths.insert(widths.begin(), images.pixels.size(1));
    widths.push_back(images.labels.max().item<int64_t>() + 1);
    for (size_t i = 1; i < widths.size(); ++i) {
      // As torch::nn::Linear starts.
      const double bound = 1 / std::sqrt(widths[i - 1]);
      const auto draw = [&](at::IntArrayRef shape) {
        return at::empty(shape).uniform_(-bound, bound, generator).requires_grad_();
      };
      layers_.push_back({draw({widths[i], widths[i - 1]}), draw({widths[i]})});
    }
  }

  absl::Status RegisterIn(ParameterServer& server) const {
    for (size_t i = 0; i < layers_.size(); ++i) {
      GRADWIRE_RETURN_IF_ERROR(server.Register(absl::StrCat(i, ".weight"), {layers_[i].weight}));
      GRADWIRE_RETURN_IF_ERROR(server.Register(absl::StrCat(i, ".bias"), {layers_[i].bias}));
    }
    return absl::OkStatus();
  }

  at::Tensor Forward(at::Tensor x) const {
    for (const Layer& layer : layers_)
      x = at::linear(&layer == layers_.data() ? x : x.relu(), layer.weight, layer.bias);
    return x;
  }

  double Accuracy(const Images& images) const {
    const c10::NoGradGuard no_grad;
    return Forward(images.pixels).argmax(1).eq(images.labels).to(at::kDouble).mean().item<double>();
  }

 private:
  struct Layer {
    at::Tensor weight;
    at::Tensor bias;
  };

  std::vector<Layer> layers_;
};

}  // namespace

absl::StatusOr<Outcome> Train(const Training& training, const ImageSet& images) {
  const Cluster& cluster = training.options.cluster;
  const at::Generator generator = at::detail::createCPUGenerator(training.options.seed);
  const Perceptron model(training, images.train, generator);
  GRADWIRE_ASSIGN_OR_RETURN(const auto server,
                            ParameterServer::Create(training.optimizer, training.options));
  GRADWIRE_RETURN_IF_ERROR(model.RegisterIn(*server));
  GRADWIRE_RETURN_IF_ERROR(server->Resume());

  const int64_t size = images.train.labels.size(0);
  const int64_t share = training.batch / cluster.workers;
  const int64_t in_epoch = size / training.batch;
  const int64_t steps = training.epochs * in_epoch;
  at::Tensor order;
  absl::Time start = absl::Now();
  Outcome outcome;
  const auto bytes = [&] { return server->progress().bytes_up + server->progress().bytes_down; };
  const auto has_reached = [&]() -> absl::StatusOr<bool> {
    const absl::Time paused = absl::Now();
    const bool reached = cluster.rank == 0 && model.Accuracy(images.test) >= training.target;
    GRADWIRE_ASSIGN_OR_RETURN(const auto verdicts, server->AllGather(reached ? "stop" : ""));
    start += absl::Now() - paused;
    return !verdicts.at(0).empty();
  };
  const int64_t most_steps = training.most_steps > 0 ? training.most_steps : steps;
  bool is_done = false;
  for (int64_t step = 0; step < most_steps && !is_done; ++step) {
    const absl::Time step_start = absl::Now();
    const uint64_t bytes_before = bytes();
    if (step % in_epoch == 0) order = at::randperm(size, generator, at::kLong);
    const at::Tensor rows =
        order.narrow(0, step % in_epoch * training.batch + cluster.rank * share, share);
    at::cross_entropy_loss(model.Forward(images.train.pixels.index_select(0, rows)),
                           images.train.labels.index_select(0, rows))
        .backward();
    const double done = static_cast<double>(step) / static_cast<double>(steps);
    GRADWIRE_RETURN_IF_ERROR(server->Step(training.rate * (1 + std::cos(M_PI * done)) / 2));
    outcome.step_seconds.push_back(absl::ToDoubleSeconds(absl::Now() - step_start));
    outcome.last_step_bytes = bytes() - bytes_before;
    if (training.test_every == 0 || (step + 1) % training.test_every != 0) continue;
    GRADWIRE_ASSIGN_OR_RETURN(const bool seems_done, has_reached());
    if (!seems_done) continue;
    // The last exchange moves the weights, and it is those that count.
    GRADWIRE_RETURN_IF_ERROR(server->Finish());
    GRADWIRE_ASSIGN_OR_RETURN(is_done, has_reached());
  }
  if (!is_done) GRADWIRE_RETURN_IF_ERROR(server->Finish());
  outcome.seconds = absl::ToDoubleSeconds(absl::Now() - start);
  outcome.accuracy = model.Accuracy(images.test);
  outcome.progress = server->progress();
  return outcome;
}

absl::StatusOr<Outcome> TrainInProcess(const Training& training, const ImageSet& images,
                                       int workers) {
  std::vector<std::future<absl::StatusOr<Outcome>>> runs;
  for (Cluster& cluster : InProcessCluster(workers)) {
    const Cluster& wanted = training.options.cluster;
    cluster.staleness = wanted.staleness;
    cluster.local_steps = wanted.local_steps;
    // Threads do not die alone, but a busy machine can hold one up.
    cluster.timeout = cluster.idle_timeout;
    Training own = training;
    own.options.cluster = std::move(cluster);
    runs.push_back(std::async(std::launch::async, [own, &images] {
      at::set_num_threads(1);
      return CatchAsStatus([&] { return Train(own, images); });
    }));
  }
  for (size_t rank = 1; rank < runs.size(); ++rank)
    GRADWIRE_RETURN_IF_ERROR(runs[rank].get().status());
  return runs.at(0).get();
}

}  // namespace gradwire::bench
