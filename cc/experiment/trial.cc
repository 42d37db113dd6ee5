#include "cc/experiment/trial.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <future>
#include <limits>
#include <memory>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/in_process.h"
#include "cc/tensor/reals.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

constexpr const char* kParameter = "weight";
// A run has diverged if it ends with this multiple of its first loss, or if a weight
// or a step passes kBlownUp, which leaves room for sums in float32.
constexpr double kDivergedLoss = 1000;
constexpr double kBlownUp = 1e25;

// Returns rounds that are close together on a linear axis and on a logarithmic one.
std::vector<int64_t> SampledRounds(int64_t rounds) {
  const int64_t widest = std::max<int64_t>(rounds / 100, 1);
  std::vector<int64_t> sampled;
  for (int64_t round = 0; round < rounds; round += std::clamp<int64_t>(round / 8, 1, widest))
    sampled.push_back(round);
  sampled.push_back(rounds);
  return sampled;
}

bool AllBelow(const std::vector<double>& values, double bound) {
  return absl::c_all_of(values, [&](double each) { return std::abs(each) < bound; });
}

Reals View(std::vector<double>& values) { return {values.data(), values.size()}; }

// One worker. Its curve has its own bytes, and only the first worker's has losses.
class Trainee {
 public:
  Trainee(const Problem& problem, const Training& training, RunOptions options)
      : problem_(problem),
        training_(training),
        options_(std::move(options)),
        random_(Generator(options_)),
        values_(problem.objective.points.features),
        gradient_(values_.size()) {}

  absl::StatusOr<Curve> Run(absl::FunctionRef<void(int64_t)> on_round) {
    GRADWIRE_RETURN_IF_ERROR(Join());
    Curve curve;
    int64_t round = 0;
    for (const int64_t sampled : SampledRounds(training_.rounds)) {
      while (round < sampled) {
        GRADWIRE_ASSIGN_OR_RETURN(const bool finite, Step(++round));
        if (finite) continue;
        curve.diverged_by = round;
        return curve;
      }
      if (round == training_.rounds) GRADWIRE_RETURN_IF_ERROR(server_->Finish());
      GRADWIRE_ASSIGN_OR_RETURN(curve.samples.emplace_back(), Measure(round));
      if (options_.cluster.rank == 0) on_round(round);
    }
    return curve;
  }

 private:
  static std::mt19937_64 Generator(const RunOptions& options) {
    std::seed_seq seeds{options.seed, options.seed >> 32,
                        static_cast<uint64_t>(options.cluster.rank)};
    return std::mt19937_64(seeds);
  }

  absl::Status Join() {
    weights_ = at::zeros({static_cast<int64_t>(values_.size())},
                         training_.float64 ? at::kDouble : at::kFloat);
    weights_.mutable_grad() = at::zeros_like(weights_);
    weights_.set_requires_grad(true);
    GRADWIRE_ASSIGN_OR_RETURN(
        server_, ParameterServer::Create({Sgd{training_.momentum}, problem_.objective.weight_decay},
                                         options_));
    GRADWIRE_RETURN_IF_ERROR(server_->Register(kParameter, {weights_}));
    return server_->Resume();
  }

  // Returns false, on every worker, if any has blown up.
  absl::StatusOr<bool> Step(int64_t round) {
    const double rate = training_.RateAt(round, problem_.smoothness);
    ComputeGradient();
    // A NaN has the job skip the step, so that all stop at the same one.
    if (!AllBelow(values_, kBlownUp) || !AllBelow(gradient_, kBlownUp / rate))
      gradient_[0] = std::numeric_limits<double>::quiet_NaN();
    CopyReals(View(gradient_), Reals(weights_.grad()));
    GRADWIRE_RETURN_IF_ERROR(server_->Step(rate));
    return server_->progress().skipped_steps == 0;
  }

  void ComputeGradient() {
    const Objective& objective = problem_.objective;
    const size_t points = objective.points.size();
    const size_t begin = objective.points.FirstOf(options_.cluster.rank, problem_.workers);
    const size_t own =
        objective.points.FirstOf(options_.cluster.rank + 1, problem_.workers) - begin;
    const size_t batch = training_.full_gradient ? own : training_.batch;
    // The mean over workers must weigh all points alike, though some workers have one more.
    const double scale = static_cast<double>(own * problem_.workers) /
                         (static_cast<double>(points) * static_cast<double>(batch));
    CopyReals(Reals(weights_), View(values_));
    absl::c_fill(gradient_, 0);
    for (size_t i = 0; i < batch; ++i) {
      objective.AddGradient(begin + (training_.full_gradient ? i : random_() % own), values_, scale,
                            absl::MakeSpan(gradient_));
    }
  }

  absl::StatusOr<Sample> Measure(int64_t round) {
    const ParameterServer::Progress progress = server_->progress();
    Sample sample{round, 0, progress.bytes_up, progress.bytes_down};
    if (options_.cluster.rank != 0) return sample;
    GRADWIRE_ASSIGN_OR_RETURN(const TensorMap result, server_->Result());
    CopyReals(Reals(result.at(kParameter)), View(values_));
    sample.excess_loss = problem_.ExcessLoss(values_);
    return sample;
  }

  const Problem& problem_;
  const Training& training_;
  const RunOptions options_;
  std::mt19937_64 random_;
  std::vector<double> values_;
  std::vector<double> gradient_;
  at::Tensor weights_;
  std::unique_ptr<ParameterServer> server_;
};

// Adds the other workers' bytes to the first one's curve, and judges whether it diverged.
Curve Combine(std::vector<Curve> workers, const Problem& problem) {
  Curve curve = std::move(workers[0]);
  for (const Curve& other : absl::MakeSpan(workers).subspan(1)) {
    for (size_t i = 0; i < curve.samples.size(); ++i) {
      curve.samples[i].bytes_up += other.samples.at(i).bytes_up;
      curve.samples[i].bytes_down += other.samples.at(i).bytes_down;
    }
  }
  const auto overflow = absl::c_find_if(
      curve.samples, [](const Sample& each) { return !std::isfinite(each.excess_loss); });
  if (overflow != curve.samples.end()) {
    curve.diverged_by = overflow->round;
    curve.samples.erase(overflow, curve.samples.end());
  } else if (!curve.diverged_by &&
             curve.samples.back().excess_loss > kDivergedLoss * problem.first_loss) {
    curve.diverged_by = curve.samples.back().round;
  }
  return curve;
}

// The first failure of any worker, which is the cause of the others'. Safe for concurrent use.
class FirstFailure {
 public:
  void Update(const absl::Status& status) {
    const absl::MutexLock lock(&mutex_);
    status_.Update(status);
  }

  absl::Status status() const {
    const absl::MutexLock lock(&mutex_);
    return status_;
  }

 private:
  mutable absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

RunOptions OptionsFor(Cluster cluster, const Compression& compression, uint64_t seed,
                      const FirstFailure& failure) {
  RunOptions options;
  options.skip_non_finite = true;
  options.compression = compression;
  options.seed = seed;
  // No link can be cut here, and a process that was suspended should go on. So only a failure
  // ends the wait for another worker.
  cluster.timeout = cluster.start_timeout = cluster.idle_timeout = absl::Hours(24);
  cluster.interrupted = [&failure] { return !failure.status().ok(); };
  options.cluster = std::move(cluster);
  return options;
}

}  // namespace

absl::StatusOr<Curve> RunTrial(const Problem& problem, const Training& training,
                               const Compression& compression, uint64_t seed,
                               absl::FunctionRef<void(int64_t round)> on_round) {
  const std::vector<Cluster> clusters = InProcessCluster(static_cast<int>(problem.workers));
  std::vector<Curve> workers(clusters.size());
  FirstFailure failure;
  const auto work = [&](const Cluster& cluster) {
    // It leaves the job only once its failure is known.
    std::optional<Trainee> trainee;
    failure.Update(CatchAsStatus([&]() -> absl::Status {
      at::set_num_threads(1);
      trainee.emplace(problem, training, OptionsFor(cluster, compression, seed, failure));
      GRADWIRE_ASSIGN_OR_RETURN(workers[cluster.rank], trainee->Run(on_round));
      return absl::OkStatus();
    }));
  };
  std::vector<std::future<void>> threads;
  threads.reserve(clusters.size());
  failure.Update(CatchAsStatus([&] {
    for (const Cluster& each : clusters)
      threads.push_back(std::async(std::launch::async, work, each));
    return absl::OkStatus();
  }));
  for (std::future<void>& each : threads) each.get();
  GRADWIRE_RETURN_IF_ERROR(failure.status());
  Curve curve = Combine(std::move(workers), problem);
  curve.seed = seed;
  return curve;
}

}  // namespace gradwire
