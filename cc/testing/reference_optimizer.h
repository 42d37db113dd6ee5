#ifndef GRADWIRE_CC_TESTING_REFERENCE_OPTIMIZER_H_
#define GRADWIRE_CC_TESTING_REFERENCE_OPTIMIZER_H_

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "cc/optim/optimizer.h"

namespace gradwire::testing {

// The optimizers, written a second time: one element at a time, in double
// precision, and sharing no code with the product's formulas.
class ReferenceOptimizer {
 public:
  // To LAMB and Muon the weights are one tensor, of so many rows. Moments are never small.
  ReferenceOptimizer(const Optimizer& optimizer, std::vector<double> weights, size_t rows = 1);

  // `gradient` has an element for each weight.
  void Step(const float* gradient, double rate);

  const std::vector<double>& weights() const { return weights_; }
  // For a program that has changed them.
  void SetWeights(std::vector<double> weights) { weights_ = std::move(weights); }

  const std::vector<double>& ema() const { return ema_; }
  // How far each weight may rightly be off, since Lion has taken the sign of what was nearly zero.
  const std::vector<double>& slack() const { return slack_; }

 private:
  void StepWhole(std::vector<double> direction, double rate);

  Optimizer optimizer_;
  int64_t count_;
  std::vector<double> weights_;
  std::vector<double> first_;
  std::vector<double> second_;
  std::vector<double> third_;
  std::vector<double> ema_;
  std::vector<double> slack_;
  size_t rows_;
};

struct NamedOptimizer {
  std::string name;
  Optimizer optimizer;
};

inline void PrintTo(const NamedOptimizer& each, std::ostream* out) { *out << each.name; }

// Every elementwise formula, plain and with rescaling, clipping and weight decay.
std::vector<NamedOptimizer> EveryOptimizer();

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_REFERENCE_OPTIMIZER_H_
