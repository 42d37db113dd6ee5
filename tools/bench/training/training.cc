#include "tools/bench/training/training.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cross_entropy_loss.h>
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

double Accuracy(const Task& task, const Task::Weights& weights) {
  const c10::NoGradGuard no_grad;
  return task.forward(weights, task.test.inputs)
      .argmax(1)
      .eq(task.test.labels.flatten())
      .to(at::kDouble)
      .mean()
      .item<double>();
}

}  // namespace

absl::StatusOr<Outcome> Train(const Training& training, const Task& task) {
  const Cluster& cluster = training.options.cluster;
  const at::Generator generator = at::detail::createCPUGenerator(training.options.seed);
  const Task::Weights weights = task.start(generator);
  GRADWIRE_ASSIGN_OR_RETURN(const auto server,
                            ParameterServer::Create(training.optimizer, training.options));
  for (size_t i = 0; i < weights.size(); ++i) {
    GRADWIRE_RETURN_IF_ERROR(
        server->Register(absl::StrCat(i / 2, i % 2 == 0 ? ".weight" : ".bias"), {weights[i]}));
  }
  GRADWIRE_RETURN_IF_ERROR(server->Resume());

  const int64_t size = task.train.labels.size(0);
  const int64_t share = training.batch / cluster.workers;
  const int64_t in_epoch = size / training.batch;
  const int64_t steps = training.epochs * in_epoch;
  at::Tensor order;
  const absl::Time start = absl::Now();
  Outcome outcome;
  const auto bytes = [&] { return server->progress().bytes_up + server->progress().bytes_down; };
  const int64_t most_steps = training.most_steps > 0 ? training.most_steps : steps;
  for (int64_t step = 0; step < most_steps; ++step) {
    const absl::Time step_start = absl::Now();
    const uint64_t bytes_before = bytes();
    if (step % in_epoch == 0) order = at::randperm(size, generator, at::kLong);
    const at::Tensor rows =
        order.narrow(0, step % in_epoch * training.batch + cluster.rank * share, share);
    at::cross_entropy_loss(task.forward(weights, task.train.inputs.index_select(0, rows)),
                           task.train.labels.index_select(0, rows).flatten())
        .backward();
    const double done = static_cast<double>(step) / static_cast<double>(steps);
    GRADWIRE_RETURN_IF_ERROR(server->Step(training.rate * (1 + std::cos(M_PI * done)) / 2));
    outcome.step_seconds.push_back(absl::ToDoubleSeconds(absl::Now() - step_start));
    outcome.last_step_bytes = bytes() - bytes_before;
  }
  GRADWIRE_RETURN_IF_ERROR(server->Finish());
  outcome.seconds = absl::ToDoubleSeconds(absl::Now() - start);
  if (cluster.rank == 0) outcome.accuracy = Accuracy(task, weights);
  outcome.progress = server->progress();
  return outcome;
}

absl::StatusOr<Outcome> TrainInProcess(const Training& training, const Task& task, int workers) {
  std::vector<std::future<absl::StatusOr<Outcome>>> runs;
  for (Cluster& cluster : InProcessCluster(workers)) {
    const Cluster& wanted = training.options.cluster;
    cluster.staleness = wanted.staleness;
    cluster.local_steps = wanted.local_steps;
    // Threads do not die alone, but a busy machine can hold one up.
    cluster.timeout = cluster.idle_timeout;
    Training own = training;
    own.options.cluster = std::move(cluster);
    runs.push_back(std::async(std::launch::async, [own, &task] {
      at::set_num_threads(1);
      return CatchAsStatus([&] { return Train(own, task); });
    }));
  }
  for (size_t rank = 1; rank < runs.size(); ++rank)
    GRADWIRE_RETURN_IF_ERROR(runs[rank].get().status());
  return runs.at(0).get();
}

}  // namespace gradwire::bench
