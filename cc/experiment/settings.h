#ifndef GRADWIRE_CC_EXPERIMENT_SETTINGS_H_
#define GRADWIRE_CC_EXPERIMENT_SETTINGS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cc/experiment/method.h"
#include "cc/experiment/objective.h"
#include "cc/experiment/points.h"
#include "cc/experiment/test_bed.h"
#include "cc/experiment/training.h"

namespace gradwire {

// All that decides the results of a comparison. Errors name the flags of `gradwire compare`.
struct Settings {
  // Returns the defaults for a loss, on the LIBSVM file `data` or else on the test bed.
  static Settings For(Loss loss, std::string data = "");

  // Returns an error for a number out of range, or a method that cannot be read.
  absl::Status Validate() const;

  TestBed Bed() const;

  Loss loss = Loss::kLeastSquares;
  std::string data;
  PointLimits limits;
  int64_t workers = 10;
  Split split = Split::kLike;
  // Of the test bed.
  int64_t features = 20;
  int64_t points_each = 200;
  double weight_decay = 0;

  Training training;
  std::vector<std::string> methods = {"sgd", "qsgd", "diana", "biqsgd", "artemis", "mcm"};
  MethodDefaults method_defaults;

  // Each method runs with so many seeds, counted from `seed`, which draws the data too.
  int64_t seeds = 3;
  int64_t seed = 1;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_SETTINGS_H_
