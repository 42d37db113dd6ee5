#include "cc/testing/reference_optimizer.h"

#include <algorithm>
#include <cmath>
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

  template <bool kDecoupled>
  void operator()(const BasicAdam<kDecoupled>& adam) const {
    const double g = kDecoupled ? Clip(raw) : Decayed();
    if (kDecoupled) w -= lr * shared.weight_decay * w;
    a = adam.beta1 * a + (1 - adam.beta1) * g;
    b = adam.beta2 * b + (1 - adam.beta2) * g * g;
    w -= lr * correction * a / (std::sqrt(b) + adam.epsilon);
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
  double lr, correction, raw;
  double &w, &a, &b, &c;
};

template <class Algorithm>
double BiasCorrection(const Algorithm& /*algorithm*/, double /*t*/) {
  return 1;
}

template <bool kDecoupled>
double BiasCorrection(const BasicAdam<kDecoupled>& adam, double t) {
  return std::sqrt(1 - std::pow(adam.beta2, t)) / (1 - std::pow(adam.beta1, t));
}

}  // namespace

ReferenceOptimizer::ReferenceOptimizer(const Optimizer& optimizer, std::vector<double> weights)
    : optimizer_(optimizer),
      count_(optimizer.begin_count),
      weights_(std::move(weights)),
      first_(weights_.size()),
      second_(weights_.size()),
      third_(weights_.size()) {}

void ReferenceOptimizer::Step(const float* gradient, double rate) {
  const auto t = static_cast<double>(++count_);
  std::visit(
      [&](const auto& algorithm) {
        const double correction = BiasCorrection(algorithm, t);
        for (size_t i = 0; i < weights_.size(); ++i) {
          Element{optimizer_,  rate,      correction, optimizer_.rescale * gradient[i],
                  weights_[i], first_[i], second_[i], third_[i]}(algorithm);
        }
      },
      optimizer_.algorithm);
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
