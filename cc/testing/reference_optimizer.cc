#include "cc/testing/reference_optimizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>
#include <utility>
#include <variant>

namespace gradwire::testing {
namespace {

// One element in one step. `a`, `b` and `c` are its state.
struct Element {
  double Clip(double x) const {
    return shared.clip ? std::clamp(x, -*shared.clip, *shared.clip) : x;
  }
  double Decayed() const { return Clip(raw) + shared.weight_decay * w; }

  void operator()(const Sgd& sgd) const {
    a = sgd.momentum * a + lr * Decayed();
    w -= a;
  }

  void operator()(const Nag& nag) const {
    const double g = Decayed();
    a = nag.momentum * a - lr * g;
    w += nag.momentum * a - lr * g;
  }

  void operator()(const TorchSgd& sgd) const {
    const double g = Decayed();
    a = sgd.momentum * a + g;
    w -= lr * (sgd.nesterov ? g + sgd.momentum * a : a);
  }

  template <class Settings>
  double AdamStep(const Settings& adam, double g, bool like_torch) const {
    a = adam.beta1 * a + (1 - adam.beta1) * g;
    b = adam.beta2 * b + (1 - adam.beta2) * g * g;
    const double mean = a / first_bias;
    const double root = std::sqrt(second_bias);
    return like_torch ? mean / (std::sqrt(b) / root + adam.epsilon)
                      : mean * root / (std::sqrt(b) + adam.epsilon);
  }

  template <bool kDecoupled, bool kLikeTorch>
  void operator()(const BasicAdam<kDecoupled, kLikeTorch>& adam) const {
    const double g = kDecoupled ? Clip(raw) : Decayed();
    if (kDecoupled) w -= lr * shared.weight_decay * w;
    w -= lr * AdamStep(adam, g, kLikeTorch);
  }

  void operator()(const Lion& lion) const {
    const double blend = lion.beta1 * a + (1 - lion.beta1) * Clip(raw);
    if (std::abs(blend) < 1e-7) slack += 2 * lr;
    w -= lr * ((blend == 0 ? 0 : std::copysign(1, blend)) + shared.weight_decay * w);
    a = lion.beta2 * a + (1 - lion.beta2) * Clip(raw);
  }

  // These two leave their direction in `c`.
  void operator()(const Lamb& lamb) const {
    c = AdamStep(lamb, Clip(raw), /*like_torch=*/true) + shared.weight_decay * w;
  }

  void operator()(const Muon& muon) const {
    a = muon.momentum * a + (1 - muon.momentum) * Clip(raw);
    c = muon.nesterov ? (1 - muon.momentum) * Clip(raw) + muon.momentum * a : a;
  }

  void operator()(const Adagrad& adagrad) const {
    const double g = Decayed();
    a += g * g;
    w -= lr * g / std::sqrt(a + adagrad.epsilon);
  }

  void operator()(const RmsProp& rms) const {
    const double g = Clip(raw + shared.weight_decay * w);
    a = rms.rho * a + (1 - rms.rho) * g * g;
    if (!rms.centered) {
      w -= lr * g / std::sqrt(a + rms.epsilon);
      return;
    }
    b = rms.rho * b + (1 - rms.rho) * g;
    c = rms.momentum * c - lr * g / std::sqrt(std::max(a - b * b, 0.0) + rms.epsilon);
    w += c;
  }

  void operator()(const Adadelta& adadelta) const {
    const double g = Decayed();
    a = adadelta.rho * a + (1 - adadelta.rho) * g * g;
    const double u = std::sqrt(b + adadelta.epsilon) / std::sqrt(a + adadelta.epsilon) * g;
    b = adadelta.rho * b + (1 - adadelta.rho) * u * u;
    w -= u;
  }

  const Optimizer& shared;
  double lr, first_bias, second_bias, raw;
  double &w, &a, &b, &c, &slack;
};

template <class Algorithm>
std::pair<double, double> Biases(const Algorithm& algorithm, double t) {
  if constexpr (kIsAdam<Algorithm> || std::is_same_v<Algorithm, Lamb>) {
    return {1 - std::pow(algorithm.beta1, t), 1 - std::pow(algorithm.beta2, t)};
  } else {
    return {1, 1};
  }
}

double Norm(const std::vector<double>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

// With A = X X', five times X = a X + b A X + c A A X. It is the same whichever side is longer.
std::vector<double> NewtonSchulz(std::vector<double> x, size_t rows) {
  const size_t columns = x.size() / rows;
  const double norm = std::max(Norm(x), 1e-7);
  for (double& each : x) each /= norm;
  for (int turn = 0; turn < 5; ++turn) {
    std::vector<double> gram(rows * rows);
    for (size_t i = 0; i < gram.size(); ++i) {
      const double* row = &x[i / rows * columns];
      gram[i] = std::inner_product(row, row + columns, &x[i % rows * columns], 0.0);
    }
    const auto times_gram = [&](const std::vector<double>& right) {
      std::vector<double> product(right.size());
      for (size_t i = 0; i < gram.size(); ++i) {
        for (size_t j = 0; j < columns; ++j)
          product[i / rows * columns + j] += gram[i] * right[i % rows * columns + j];
      }
      return product;
    };
    const std::vector<double> once = times_gram(x);
    const std::vector<double> twice = times_gram(once);
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = 3.4445 * x[i] - 4.7750 * once[i] + 2.0315 * twice[i];
  }
  return x;
}

}  // namespace

ReferenceOptimizer::ReferenceOptimizer(const Optimizer& optimizer, std::vector<double> weights,
                                       size_t rows)
    : optimizer_(optimizer),
      count_(optimizer.begin_count),
      weights_(std::move(weights)),
      first_(weights_.size()),
      second_(weights_.size()),
      third_(weights_.size()),
      slack_(weights_.size()),
      rows_(rows) {}

void ReferenceOptimizer::Step(const float* gradient, double rate) {
  const auto t = static_cast<double>(++count_);
  std::visit(
      [&](const auto& algorithm) {
        const auto [first_bias, second_bias] = Biases(algorithm, t);
        for (size_t i = 0; i < weights_.size(); ++i) {
          Element{optimizer_,  rate,      first_bias, second_bias, optimizer_.rescale * gradient[i],
                  weights_[i], first_[i], second_[i], third_[i],   slack_[i]}(algorithm);
        }
      },
      optimizer_.algorithm);
  if (optimizer_.IsWhole()) StepWhole(third_, rate);
  if (!optimizer_.ema_decay) return;
  if (ema_.empty()) ema_ = weights_;
  for (size_t i = 0; i < ema_.size(); ++i)
    ema_[i] = *optimizer_.ema_decay * ema_[i] + (1 - *optimizer_.ema_decay) * weights_[i];
}

void ReferenceOptimizer::StepWhole(std::vector<double> direction, double rate) {
  double scale = 1;
  if (const auto* muon = std::get_if<Muon>(&optimizer_.algorithm)) {
    const auto rows = static_cast<double>(rows_);
    const double columns = static_cast<double>(weights_.size()) / rows;
    scale = muon->match_adam ? 0.2 * std::sqrt(std::max(rows, columns))
                             : std::sqrt(std::max(1.0, rows / columns));
    direction = NewtonSchulz(std::move(direction), rows_);
    for (double& weight : weights_) weight *= 1 - rate * optimizer_.weight_decay;
  } else if (Norm(weights_) > 0 && Norm(direction) > 0) {
    scale = Norm(weights_) / Norm(direction);
  }
  for (size_t i = 0; i < weights_.size(); ++i) weights_[i] -= rate * scale * direction[i];
}

std::vector<NamedOptimizer> EveryOptimizer() {
  std::vector<NamedOptimizer> all;
  for (NamedOptimizer each : std::vector<NamedOptimizer>{
           {"Sgd", {Sgd{}}},
           {"SgdMomentum", {Sgd{0.9}}},
           {"Nag", {Nag{0.8}}},
           {"Adam", {Adam{}}},
           {"AdamW", {AdamW{0.8, 0.99, 1e-6}}},
           {"Adagrad", {Adagrad{}}},
           {"RmsProp", {RmsProp{}}},
           {"RmsPropCentered", {RmsProp{0.95, 0.5, 1e-6, true}}},
           {"Adadelta", {Adadelta{0.9, 1e-6}}},
           {"TorchSgd", {TorchSgd{0.9}}},
           {"TorchSgdNesterov", {TorchSgd{0.8, true}}},
           {"TorchAdam", {TorchAdam{0.9, 0.999, 1e-3}}},
           {"TorchAdamW", {TorchAdamW{0.8, 0.99, 1e-3}}},
           {"Lion", {Lion{}}},
       }) {
    all.push_back(each);
    each.name += "WithSettings";
    each.optimizer.rescale = 0.5;
    each.optimizer.clip = 0.6;
    each.optimizer.weight_decay = 0.05;
    each.optimizer.begin_count = 3;
    all.push_back(each);
  }
  return all;
}

}  // namespace gradwire::testing
