#ifndef GRADWIRE_CC_CODEC_SHARE_H_
#define GRADWIRE_CC_CODEC_SHARE_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"
#include "cc/codec/values.h"

namespace gradwire {

// A share of a tensor's elements, from above 0 to 1, to six significant digits.
// It is a decimal fraction, so that 7% of 100 is 7 and not 8. Immutable.
class Share {
 public:
  // Returns InvalidArgument if `share` is out of range.
  static absl::StatusOr<Share> Of(double share);

  // Rounds up, and so gives 0 only for an empty tensor.
  size_t Times(size_t size) const;

  double value() const { return value_; }

 private:
  Share() = default;

  double value_ = 1;
  uint32_t numerator_ = 1;
  absl::uint128 denominator_ = 1;
};

// Returns what follows a sparsifier's argument in its spec.
std::string ValuesOption(Precision precision);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_SHARE_H_
