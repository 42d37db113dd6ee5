#ifndef GRADWIRE_CC_ACCOUNTING_ACCOUNTANT_H_
#define GRADWIRE_CC_ACCOUNTING_ACCOUNTANT_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace gradwire {

// Rounds of the Gaussian mechanism, each on a Poisson sample of the clients.
struct NoisyRounds {
  // The chance that a given client is in a round. It may be 1.
  double chance;
  // The noise's standard deviation, over the most that one client can add.
  double noise_multiplier;
  int64_t count;
};

// Returns an epsilon for which all of `spent` is (epsilon, delta)-differentially
// private, where neighbouring populations differ by adding or removing one client.
// It is an upper bound, by Renyi accounting, and is 0 if nothing was spent.
// Rounds without noise, and arguments out of range, give infinity. The time taken
// grows with the number of distinct pairs of chance and multiplier.
double EpsilonOf(absl::Span<const NoisyRounds> spent, double delta);

// Returns the smallest noise multiplier, to 0.1%, with which `rounds` rounds have an
// EpsilonOf at most `epsilon`. Returns InvalidArgument for an argument out of range,
// or if a multiplier of a million is not enough. Above an epsilon of about 100, EpsilonOf
// does not always fall as the noise grows, and the result is enough but may not be least.
absl::StatusOr<double> NoiseMultiplierFor(double epsilon, double delta, double chance,
                                          int64_t rounds);

// Returns the chance that fewer than `count` of `trials` independent trials succeed,
// when each does with `chance`. It keeps nine digits however small it is, until
// doubles underflow. A `chance` that is not a number counts as 0.
double ChanceOfFewer(int64_t trials, double chance, int64_t count);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ACCOUNTING_ACCOUNTANT_H_
