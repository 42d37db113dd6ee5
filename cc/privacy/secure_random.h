// Randomness that nobody can predict or replay, from OpenSSL's generator. No seed affects it. Each
// function is safe for concurrent use, and throws if the generator fails.

#ifndef GRADWIRE_CC_PRIVACY_SECURE_RANDOM_H_
#define GRADWIRE_CC_PRIVACY_SECURE_RANDOM_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"

namespace gradwire {

std::string SecureBytes(size_t count);

// Fills `values` with independent draws from the standard normal distribution.
void FillWithNormals(absl::Span<double> values);

// Takes each number below `count` independently with the given chance, which is above 0. The cost
// depends only on how many are taken.
std::vector<int64_t> PoissonSample(int64_t count, double chance);

}  // namespace gradwire

#endif  // GRADWIRE_CC_PRIVACY_SECURE_RANDOM_H_
