#ifndef GRADWIRE_CC_TESTING_ORACLE_H_
#define GRADWIRE_CC_TESTING_ORACLE_H_

#include <cstdint>
#include <map>
#include <vector>

#include "cc/tensor/tensor_map.h"
#include "cc/testing/scenario.h"

namespace gradwire::testing {

// What one attempt at a step must come to.
struct ExpectedAttempt {
  enum class Outcome : uint8_t { kApplied, kNotFinite, kWriteRefused };

  Outcome outcome = Outcome::kApplied;
  int64_t steps = 0;
  // Each worker's model afterwards, and the norm that it reports, by rank.
  std::map<int, TensorMap> models;
  std::map<int, double> norms;
};

struct ExpectedLaunch {
  int first_attempt = 0;
  int64_t first_steps = 0;
  std::map<int, TensorMap> start;
  // Whether each worker goes on with its own state, and not with what all have in common.
  bool exact = false;
  // From the first on. They stop at a write that is refused.
  std::vector<ExpectedAttempt> attempts;
  std::map<int, TensorMap> end;
  // Of the weights that have any.
  TensorMap averages;
};

// Works out a scenario from the manual's formulas, on one thread, with no shards, messages or
// files. It shares no code with the product.
std::vector<ExpectedLaunch> Predict(const Scenario& scenario);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_ORACLE_H_
