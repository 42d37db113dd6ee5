#ifndef GRADWIRE_CC_LOCAL_PUSH_H_
#define GRADWIRE_CC_LOCAL_PUSH_H_

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "cc/optim/optimizer.h"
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

// A buffer that a step is to check on its device.
struct Suspect {
  std::string name;
  at::Tensor values;
  bool allows_infinity = false;
};

// What a step leaves in a `.grad` that nothing else holds. See RunOptions.
enum class Clearing : uint8_t { kZero, kLazyZeros, kRelease };

// What a step does besides the update.
struct StepOptions {
  // The number of this update, from 1, for formulas that correct a bias.
  int64_t count = 0;
  // Scales the gradients so that their norm, all together, is at most this.
  std::optional<double> clip_global_norm;
  // Looks for NaNs and infinities, which costs one more read of the gradients. Clipping does so
  // anyway.
  bool check_finite = false;
  // Stops once the gradients have been measured, for a caller that updates the weights by itself.
  bool measure_only = false;
  Clearing clearing = Clearing::kZero;
  // A buffer for which the step must be refused, even if its gradients are finite.
  const NotFinite* spoiled = nullptr;
  // If set, every parameter is on a device, and the step is checked but does not wait for that.
  // These buffers are checked with it. See StepResult::deferred.
  const std::vector<Suspect>* defers = nullptr;
  // What the gradients are divided by first: the scale of the loss, and the batches that they sum.
  double divisor = 1;
  // If so, the shards keep any average of the weights, and the rows of tables. This process only
  // measures the gradients of those.
  bool in_job = false;
};

// The parameters of one step. Those that it leaves out are frozen for that step.
using Push = absl::Span<const ParameterPush>;

struct StepResult;

// A step that has been handed to its devices, which apply it or skip it.
struct DeferredStep {
  // As in Gate.
  at::Tensor skip;
  // Waits for the check. It may be called for as long as the shard lives. Throws what ATen throws.
  std::function<StepResult()> await;
};

// What a step found.
struct StepResult {
  // After the optimizer's rescaling and before clipping, if it was measured.
  std::optional<double> gradient_norm;
  // What clipping multiplies the gradients by.
  double clip_factor = 1;
  // The first parameter whose gradient is unusable, as IsUnusable says. If there is one, the step
  // only zeroes the gradients.
  std::optional<NotFinite> not_finite;

  // The step was not applied: the worker had to join its job again.
  bool interrupted = false;
  // If set, the rest is not known yet.
  std::optional<DeferredStep> deferred;
};

// The most that the squares of a rescaled gradient may add up to. One that is finite but whose
// square is not would leave an infinity in Adam's variance, which stops that weight for good.
// Clipping makes it harmless.
inline double LargestSquareSum(at::ScalarType type, const Optimizer& optimizer, bool clips_norm) {
  return type == at::kDouble || clips_norm || optimizer.clip ? std::numeric_limits<double>::max()
                                                             : std::numeric_limits<float>::max();
}

// Whether a gradient with this sum of squares must be refused.
inline bool IsUnusable(double square_sum, at::ScalarType type, const Optimizer& optimizer,
                       bool clips_norm) {
  return !(optimizer.rescale * optimizer.rescale * square_sum <=
           LargestSquareSum(type, optimizer, clips_norm));
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_PUSH_H_
