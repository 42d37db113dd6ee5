#ifndef GRADWIRE_CC_LOCAL_PUSH_H_
#define GRADWIRE_CC_LOCAL_PUSH_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/types/span.h"
#include "cc/optim/update.h"

namespace gradwire {

// Stands for a parameter's name. Ids count from 0, in order of declaration.
using ParameterId = int32_t;

// One parameter's part of a Push.
struct ParameterPush {
  ParameterId id = 0;
  Update update;
};

// Where a NaN or an infinity was found.
struct NotFinite {
  std::string parameter;
  // Set in a cluster.
  std::optional<int> worker;
  // Whether it is in a buffer's values, and not in a gradient.
  bool in_buffer = false;
};

// What a worker gives a shard for one step. Parameters that it leaves out are
// frozen for that step.
struct Push {
  // The number of this update, from 1, for formulas that correct a bias.
  int64_t count = 0;
  absl::Span<const ParameterPush> parameters;
  // Whether to take the gradients' norm, which costs one more read of them.
  bool measure = false;
  // A buffer for which the step must be refused, even if its gradients are finite.
  const NotFinite* spoiled = nullptr;
  // Whether Commit will scale the gradients to a bounded norm.
  bool clips_norm = false;
};

// What a shard found in a push that it was asked to measure.
struct PushReport {
  // Of the summed gradients, after the optimizer's rescaling.
  double square_sum = 0;
  // The first parameter whose gradient is unusable, as overflow.h says.
  std::optional<NotFinite> not_finite;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_PUSH_H_
