// Shamir's secret sharing, over the integers modulo the prime 2^256 + 297, on OpenSSL's arithmetic.
// A holder is named by a number that is not negative.

#ifndef GRADWIRE_CC_PRIVACY_SHAMIR_H_
#define GRADWIRE_CC_PRIVACY_SHAMIR_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace gradwire {

inline constexpr size_t kShareBytes = 33;

// By holder.
using Shares = std::map<int64_t, std::string>;

// Any `threshold` of the shares give a secret of 32 bytes, and fewer say nothing of it.
Shares SplitSecret(absl::string_view secret, size_t threshold, absl::Span<const int64_t> holders);

// With too few shares or a wrong one, it gives nothing or another secret.
std::optional<std::string> JoinShares(const Shares& shares);

}  // namespace gradwire

#endif  // GRADWIRE_CC_PRIVACY_SHAMIR_H_
