#include "cc/experiment/problem.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/cholesky_solve.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/linalg_cholesky.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

constexpr int kMostIterations = 200;
constexpr int kMostHalvings = 40;
// Added to a Hessian with a diagonal of ones, which may be singular.
constexpr double kDamping = 1e-12;
// Shares of the first loss.
constexpr double kResolution = 1e-16;
constexpr double kTolerance = 1e-18;

// Returns X' diag(factor) X / n for the rows from `first` to before `last`.
at::Tensor Gram(const Points& points, size_t first, size_t last,
                absl::FunctionRef<double(size_t point)> factor) {
  constexpr size_t kBlock = 1024;
  const auto features = static_cast<int64_t>(points.features);
  const at::Tensor sum = at::zeros({features, features}, at::kDouble);
  std::vector<double> block;
  for (size_t begin = first; begin < last; begin += kBlock) {
    const size_t end = std::min(begin + kBlock, last);
    block.clear();
    for (size_t point = begin; point < end; ++point) {
      const double root = std::sqrt(factor(point));
      for (const double value : points.Row(point)) block.push_back(root * value);
    }
    const at::Tensor rows =
        at::from_blob(block.data(), {static_cast<int64_t>(end - begin), features}, at::kDouble);
    sum.addmm_(rows.t(), rows);
  }
  return sum.div_(static_cast<double>(last - first));
}

double Smoothness(const Objective& objective, size_t workers) {
  const Points& points = objective.points;
  double sum = 0;
  for (size_t worker = 0; worker < workers; ++worker) {
    sum += Gram(points, points.FirstOf(worker, workers), points.FirstOf(worker + 1, workers),
                [&](size_t /*point*/) { return objective.MostCurvature(); })
               .norm()
               .item<double>();
  }
  return sum / static_cast<double>(workers) + objective.weight_decay;
}

struct NewtonStep {
  std::vector<double> change;
  // By the quadratic model.
  double gain;
};

NewtonStep StepFrom(const Objective& objective, const std::vector<double>& weights) {
  const Points& points = objective.points;
  std::vector<double> values = weights;
  for (double& each : values) each *= objective.weight_decay;
  for (size_t point = 0; point < points.size(); ++point) {
    objective.AddGradient(point, weights, 1 / static_cast<double>(points.size()),
                          absl::MakeSpan(values));
  }
  const at::Tensor gradient =
      at::from_blob(values.data(), {static_cast<int64_t>(values.size()), 1}, at::kDouble);

  const at::Tensor hessian = Gram(
      points, 0, points.size(), [&](size_t point) { return objective.Curvature(point, weights); });
  hessian.diagonal().add_(objective.weight_decay);
  // With this scaling the features' units do not matter.
  const at::Tensor diagonal = hessian.diagonal().unsqueeze(1);
  const at::Tensor scale = diagonal.rsqrt().masked_fill_(diagonal.eq(0), 0);
  hessian.mul_(scale).mul_(scale.t()).diagonal().add_(kDamping);
  const at::Tensor step =
      at::cholesky_solve(gradient.mul(scale), at::linalg_cholesky(hessian)).mul(scale).contiguous();
  const auto* first = step.const_data_ptr<double>();
  return {{first, first + values.size()}, step.mul(gradient).sum().item<double>() / 2};
}

// Moves as far along the step as lowers the loss. Returns false if nothing does.
bool Descend(const NewtonStep& step, Problem& problem) {
  std::vector<double> weights(step.change.size());
  for (int halvings = 0; halvings < kMostHalvings; ++halvings) {
    for (size_t i = 0; i < weights.size(); ++i)
      weights[i] = problem.best_weights[i] - std::ldexp(step.change[i], -halvings);
    if (const double loss = problem.objective.Value(weights); loss < problem.least_loss) {
      problem.least_loss = loss;
      problem.best_weights = weights;
      return true;
    }
  }
  return false;
}

absl::Status Minimize(Problem& problem) {
  for (int iteration = 0; iteration < kMostIterations; ++iteration) {
    const NewtonStep step = StepFrom(problem.objective, problem.best_weights);
    if (step.gain <= kTolerance * problem.first_loss || !Descend(step, problem))
      return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("it had not settled after ", kMostIterations, " iterations"));
}

}  // namespace

absl::StatusOr<Problem> Problem::Solve(Objective objective, size_t workers) {
  if (workers < 1 || workers > objective.points.size()) {
    return Invalid(objective.points.size(), " points cannot be shared among ", workers,
                   " workers. Change --workers");
  }
  Problem problem;
  problem.workers = workers;
  problem.smoothness = Smoothness(objective, workers);
  problem.best_weights.assign(objective.points.features, 0);
  problem.least_loss = problem.first_loss = objective.Value(problem.best_weights);
  if (!std::isfinite(problem.smoothness) || !std::isfinite(problem.first_loss))
    return Invalid("the data's squares overflow a double. Scale the data down");
  if (problem.first_loss == 0 || problem.smoothness == 0)
    return Invalid("there is nothing to learn, since every label or every feature is zero");
  problem.objective = std::move(objective);
  GRADWIRE_RETURN_IF_ERROR(Annotate("the exact solver failed, and some weight decay would help it",
                                    CatchAsStatus([&] { return Minimize(problem); })));
  return problem;
}

double Problem::ExcessLoss(absl::Span<const double> weights) const {
  return std::max(objective.Value(weights) - least_loss, kResolution * first_loss);
}

}  // namespace gradwire
