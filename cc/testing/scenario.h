#ifndef GRADWIRE_CC_TESTING_SCENARIO_H_
#define GRADWIRE_CC_TESTING_SCENARIO_H_

// A training program that is drawn from a seed: a model, options and events. It uses nothing but
// ATen, so that the product and an oracle can both run it.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cc/optim/optimizer.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire::testing {

// A compression, and what the manual says of it.
struct Traffic {
  const char* spec;
  // Whether each worker runs the optimizer itself.
  bool sends_change;
  // Whether the mean gradient is clipped, and not each worker's own.
  bool clips_mean;
  // Whether it holds back part of a change until training ends. It gets a loss that is linear, for
  // which that makes no difference in the end.
  bool holds_back;
  double tolerance;
  // Whether its exchanges have a delay, so that each worker keeps its buffers until training ends.
  bool is_delayed = false;
};

// One start of the program. Its attempts at a step go on from those of the checkpoint.
struct Launch {
  int workers = 1;
  int servers = 1;
  int end = 0;
  // Whether all the workers throw at the end, in place of finishing.
  bool crashes = false;
  // Whether a worker that throws is gone at once, as if killed, and cannot have the job save.
  bool kills = false;
  // The worker that throws, the attempt before which it does, and that at which it is back.
  int victim = -1;
  int dies_at = -1;
  int returns_at = -1;
};

struct Scenario {
  enum class Write : uint8_t { kNone, kClampAlways, kScale, kShift, kLoad, kFrozen, kOneSided };

  static Scenario Draw(uint64_t seed);

  std::string Describe() const;

  // The model that a worker starts with. What is named "buffer.*" is not a parameter.
  TensorMap NewModel(int rank, at::Device device = at::kCPU) const;

  // What the program does to its model before an attempt.
  void Prepare(TensorMap& model, int attempt, int rank) const;
  // Runs a batch forward and backward.
  void Backward(TensorMap& model, int attempt, int rank, double loss_scale = 1) const;
  // What it does after its last step.
  void Conclude(TensorMap& model) const;

  uint64_t seed = 0;
  // What the model has beside two layers.
  std::set<std::string> parts;

  Optimizer optimizer;
  // Of the groups of "first" and "last", and what the rate of "last" is multiplied by.
  std::optional<Optimizer> first_optimizer;
  std::optional<double> last_decay;
  double last_rate_scale = 1;
  // Whether "first" has a codec of its own, which loses nothing.
  bool first_has_codec = false;
  bool scales_loss = false;
  Traffic traffic{};
  std::optional<double> clip;
  bool skips = false;
  int local_steps = 0;
  // Of checkpoints, or -1 for none.
  int interval = -1;
  bool loses_messages = false;
  // Whether each worker of the product has a simulated device, and Gradwire's own kernel there.
  bool on_devices = false;
  bool own_kernel = false;
  // Whether the product runs with the tensor cache and the fast operators, with mixed precision on
  // top of those, and with the clock.
  bool tunes_engine = false;
  bool mixes_precision = false;
  bool is_timed = false;
  bool lazy_zeros = false;
  bool release_gradients = false;

  std::vector<Launch> launches;
  int nan_at = -1;
  int nan_rank = 0;
  // If so, the NaN reaches a buffer and no gradient.
  bool nan_in_buffer = false;
  // If so, the gradients are finite instead, and too large to square.
  bool overflows = false;
  Write write = Write::kNone;
  int write_at = -1;
  int unfreezes_at = -1;
  bool writes_at_end = false;
};

inline constexpr double kScenarioRate = 0.05;

bool IsBuffer(const std::string& name);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_SCENARIO_H_
