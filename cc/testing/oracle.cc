#include "cc/testing/oracle.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "cc/testing/reference_optimizer.h"

namespace gradwire::testing {
namespace {

using Outcome = ExpectedAttempt::Outcome;
using Optimizers = std::map<std::string, ReferenceOptimizer>;

struct Worker {
  TensorMap model;
  Optimizers optimizers;
};

struct Job {
  std::map<int, Worker> workers;
  int attempt = 0;
  int64_t steps = 0;
  // The number of workers that it was launched with.
  int size = 0;
  TensorMap averages;
};

bool HasOwnValue(const std::string& name) { return name != "first_again" && name != "buffer.view"; }

TensorMap CopyOf(const TensorMap& model) {
  TensorMap copy;
  for (const auto& [name, tensor] : model) {
    if (HasOwnValue(name))
      copy[name] = tensor.detach().clone().requires_grad_(tensor.requires_grad());
  }
  if (model.count("first_again") > 0) copy["first_again"] = copy["first"];
  if (model.count("buffer.view") > 0) copy["buffer.view"] = copy["first"].detach().t();
  return copy;
}

Worker CopyOf(const Worker& worker) { return {CopyOf(worker.model), worker.optimizers}; }

Job CopyOf(Job job) {
  for (auto& [rank, worker] : job.workers) worker = CopyOf(worker);
  return job;
}

std::map<int, TensorMap> ModelsOf(const Job& job) {
  std::map<int, TensorMap> models;
  for (const auto& [rank, worker] : job.workers) models[rank] = CopyOf(worker.model);
  return models;
}

// Numbers are averaged, of anything else the lowest rank's counts, and what has grown is left.
void Merge(Job& job) {
  const c10::NoGradGuard no_grad;
  for (const auto& [name, first] : CopyOf(job.workers.begin()->second.model)) {
    if (!HasOwnValue(name) || name == "buffer.growing") continue;
    std::vector<at::Tensor> values;
    values.reserve(job.workers.size());
    for (auto& [rank, worker] : job.workers) values.push_back(worker.model[name]);
    const at::Tensor merged =
        first.is_floating_point() ? at::stack(values).to(at::kDouble).mean(0) : first;
    for (const at::Tensor& value : values) value.copy_(merged);
  }
}

// Integers that the lowest rank has left alone take the next one's change.
void TakeFirstChange(Job& job, const std::map<int, TensorMap>& before) {
  for (auto& [rank, worker] : job.workers) {
    const auto flags = worker.model.find("buffer.flags");
    if (flags == worker.model.end() || flags->second.equal(before.at(rank).at(flags->first)))
      continue;
    job.workers.begin()->second.model[flags->first].copy_(flags->second);
    return;
  }
}

TensorMap TakeGradients(TensorMap& model) {
  TensorMap gradients;
  for (auto& [name, tensor] : model) {
    if (!HasOwnValue(name) || !tensor.requires_grad()) continue;
    gradients[name] = tensor.grad().to(at::kDouble);
    tensor.mutable_grad().reset();
  }
  return gradients;
}

// Returns the norm from before.
double Clip(TensorMap& gradients, std::optional<double> most) {
  double squares = 0;
  for (const auto& [name, gradient] : gradients) squares += gradient.square().sum().item<double>();
  const double norm = std::sqrt(squares);
  for (auto& [name, gradient] : gradients)
    gradient = gradient * std::min(1.0, most.value_or(norm + 1) / (norm + 1e-6));
  return norm;
}

void Update(const Scenario& s, Worker& worker, const TensorMap& gradients, int64_t steps) {
  const c10::NoGradGuard no_grad;
  for (const auto& [name, gradient] : gradients) {
    Optimizer optimizer = name == "first" ? s.first_optimizer.value_or(s.optimizer) : s.optimizer;
    if (name == "last") optimizer.weight_decay = s.last_decay.value_or(0);
    optimizer.begin_count = steps;
    const at::Tensor wide = worker.model[name].to(at::kDouble).contiguous();
    const auto* first = wide.const_data_ptr<double>();
    const std::vector<double> weights(first, first + wide.numel());
    ReferenceOptimizer& reference =
        worker.optimizers.try_emplace(name, optimizer, weights, wide.size(0)).first->second;
    reference.SetWeights(weights);
    reference.Step(gradient.to(at::kFloat).contiguous().const_data_ptr<float>(),
                   kScenarioRate * (name == "last" ? s.last_rate_scale : 1));
    worker.model[name].copy_(at::tensor(at::ArrayRef(reference.weights())).view(wide.sizes()));
  }
}

// `shared` is what all the workers last had in common.
void MoveAverages(const Scenario& s, Job& job, const TensorMap& shared) {
  const double decay = std::pow(s.optimizer.ema_decay.value_or(0), std::max(s.local_steps, 1));
  for (const auto& [name, weight] : job.workers.begin()->second.model) {
    if (!HasOwnValue(name) || !weight.requires_grad()) continue;
    const at::Tensor before =
        job.averages.try_emplace(name, shared.at(name).detach()).first->second;
    job.averages[name] = before + (job.steps == 1 ? 1 : 1 - decay) * (weight.detach() - before);
  }
}

std::map<int, double> Step(const Scenario& s, Job& job, std::map<int, TensorMap> gradients) {
  std::map<int, double> norms;
  if (!s.traffic.clips_mean) {
    for (auto& [rank, own] : gradients) norms[rank] = Clip(own, s.clip);
  }
  if (!s.traffic.sends_change) {
    TensorMap mean;
    for (const auto& [name, gradient] : gradients.begin()->second) {
      mean[name] = at::zeros_like(gradient);
      for (auto& [rank, own] : gradients)
        mean[name] += own[name] / static_cast<double>(gradients.size());
    }
    const double norm = Clip(mean, s.traffic.clips_mean ? s.clip : std::nullopt);
    for (auto& [rank, own] : gradients) {
      own = mean;
      norms.try_emplace(rank, norm);
    }
  }
  for (auto& [rank, worker] : job.workers) Update(s, worker, gradients[rank], job.steps);
  return norms;
}

class Run {
 public:
  explicit Run(const Scenario& scenario) : s_(scenario) {}

  ExpectedLaunch Play(const Launch& launch, bool is_last) {
    ExpectedLaunch expected;
    expected.exact = Start(launch);
    expected.first_attempt = job_.attempt;
    expected.first_steps = job_.steps;
    expected.start = ModelsOf(job_);
    for (bool fresh = !expected.exact; job_.attempt < launch.end; fresh = false) {
      expected.attempts.push_back(Attempt(launch, fresh));
      if (expected.attempts.back().outcome == Outcome::kWriteRefused) return expected;
    }
    if (s_.interval >= 0 && !(launch.crashes && launch.kills)) Save();
    for (auto& [rank, worker] : job_.workers) {
      if (is_last) s_.Conclude(worker.model);
    }
    TakeFirstChange(job_, merged_);
    Merge(job_);
    expected.end = ModelsOf(job_);
    expected.averages = job_.averages;
    return expected;
  }

 private:
  void Save() {
    saved_ = CopyOf(job_);
    saved_merged_ = merged_;
  }

  // Returns whether it resumes exactly.
  bool Start(const Launch& launch) {
    job_ = saved_ ? CopyOf(*saved_) : Job{{{0, Worker{CopyOf(s_.NewModel(0)), {}}}}};
    const bool exact = saved_ && job_.size == launch.workers &&
                       static_cast<int>(job_.workers.size()) == launch.workers;
    job_.size = launch.workers;
    merged_ = saved_merged_;
    if (exact) return true;
    Merge(job_);
    const Worker common = CopyOf(job_.workers.begin()->second);
    job_.workers.clear();
    for (int rank = 0; rank < launch.workers; ++rank) job_.workers[rank] = CopyOf(common);
    merged_ = ModelsOf(job_);
    return false;
  }

  void ChangeMembers(const Launch& launch) {
    if (job_.attempt == launch.dies_at) {
      if (s_.interval >= 0 && !launch.kills) Save();
      job_.workers.erase(launch.victim);
    }
    if (job_.attempt != launch.returns_at) return;
    Worker back = CopyOf(job_.workers.begin()->second);
    if (s_.traffic.sends_change) back.optimizers.clear();
    if (back.model.count("buffer.growing") > 0)
      back.model["buffer.growing"] = s_.NewModel(launch.victim)["buffer.growing"];
    merged_[launch.victim] = CopyOf(back.model);
    job_.workers[launch.victim] = std::move(back);
  }

  ExpectedAttempt Attempt(const Launch& launch, bool fresh) {
    ChangeMembers(launch);
    if (s_.write == Scenario::Write::kOneSided && job_.attempt == s_.write_at &&
        job_.workers.count(0) > 0 && job_.workers.size() > 1 && (fresh || !s_.traffic.sends_change))
      return {Outcome::kWriteRefused};

    ExpectedAttempt expected;
    std::map<int, TensorMap> gradients;
    for (auto& [rank, worker] : job_.workers) s_.Prepare(worker.model, job_.attempt, rank);
    const Job before = CopyOf(job_);
    for (auto& [rank, worker] : job_.workers) {
      s_.Backward(worker.model, job_.attempt, rank);
      gradients[rank] = TakeGradients(worker.model);
    }
    if (job_.attempt == s_.nan_at && job_.workers.count(s_.nan_rank) > 0) {
      job_ = before;
      expected.outcome = Outcome::kNotFinite;
    } else {
      expected.norms = Step(s_, job_, gradients);
      ++job_.steps;
      if (!s_.traffic.is_delayed && (s_.local_steps == 0 || job_.steps % s_.local_steps == 0)) {
        TakeFirstChange(job_, merged_);
        Merge(job_);
        MoveAverages(
            s_, job_,
            s_.local_steps > 0 ? merged_.begin()->second : before.workers.begin()->second.model);
        merged_ = ModelsOf(job_);
      }
    }
    ++job_.attempt;
    if (expected.outcome == Outcome::kApplied && s_.interval > 0 && job_.steps % s_.interval == 0)
      Save();
    expected.steps = job_.steps;
    expected.models = ModelsOf(job_);
    return expected;
  }

  const Scenario& s_;
  Job job_;
  // The models as of the last exchange.
  std::map<int, TensorMap> merged_;
  std::optional<Job> saved_;
  std::map<int, TensorMap> saved_merged_;
};

}  // namespace

std::vector<ExpectedLaunch> Predict(const Scenario& scenario) {
  Run run(scenario);
  std::vector<ExpectedLaunch> expected;
  for (const Launch& launch : scenario.launches) {
    expected.push_back(run.Play(launch, &launch == &scenario.launches.back()));
    if (expected.back().end.empty()) break;
  }
  return expected;
}

}  // namespace gradwire::testing
