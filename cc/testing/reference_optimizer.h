#ifndef GRADWIRE_CC_TESTING_REFERENCE_OPTIMIZER_H_
#define GRADWIRE_CC_TESTING_REFERENCE_OPTIMIZER_H_

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "cc/optim/optimizer.h"

namespace gradwire::testing {

// The optimizers, written a second time: one element at a time, in double
// precision, and sharing no code with the product's formulas.
class ReferenceOptimizer {
 public:
  ReferenceOptimizer(const Optimizer& optimizer, std::vector<double> weights);

  // `gradient` has an element for each weight.
  void Step(const float* gradient, double rate);

  const std::vector<double>& weights() const { return weights_; }

 private:
  Optimizer optimizer_;
  int64_t count_;
  std::vector<double> weights_;
  std::vector<double> first_;
  std::vector<double> second_;
  std::vector<double> third_;
};

struct NamedOptimizer {
  std::string name;
  Optimizer optimizer;
};

inline void PrintTo(const NamedOptimizer& each, std::ostream* out) { *out << each.name; }

// Every formula, plain and with rescaling, clipping and weight decay.
std::vector<NamedOptimizer> EveryOptimizer();

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_REFERENCE_OPTIMIZER_H_
