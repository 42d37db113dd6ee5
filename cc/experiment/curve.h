#ifndef GRADWIRE_CC_EXPERIMENT_CURVE_H_
#define GRADWIRE_CC_EXPERIMENT_CURVE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gradwire {

// Where a run stood after a round.
struct Sample {
  int64_t round = 0;
  double excess_loss = 0;
  // So far, over all workers.
  uint64_t bytes_up = 0;
  uint64_t bytes_down = 0;
};

// One run of one method.
struct Curve {
  uint64_t seed = 0;
  // From round 0. The runs of a comparison are sampled at the same rounds. The
  // last round's sample includes the exchange that ends training.
  std::vector<Sample> samples;
  // The round by which it blew up, where its samples stop. That is the last round
  // if it only ended with a thousand times its first loss.
  std::optional<int64_t> diverged_by;
};

// The runs of one method.
struct Outcome {
  std::string name;
  std::vector<Curve> curves;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_CURVE_H_
