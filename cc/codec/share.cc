#include "cc/codec/share.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cc/base/errors.h"

namespace gradwire {

absl::StatusOr<Share> Share::Of(double share) {
  if (std::isnan(share) || share <= 0 || share > 1) {
    return Invalid("the share to keep must be above 0 and at most 1, as 0.01 is for 1%, but is ",
                   share);
  }
  // Of the form 1.23456e-07. Less than 1e-24 of any tensor is one element.
  const std::string text = absl::StrFormat("%.5e", std::max(share, 1e-24));
  Share result;
  int exponent = 0;
  if (!absl::SimpleAtod(text, &result.value_) || !absl::SimpleAtoi(text.substr(8), &exponent) ||
      !absl::SimpleAtoi(text[0] + text.substr(2, 5), &result.numerator_)) {
    return absl::InternalError(absl::StrCat("cannot read the digits of ", text));
  }
  for (; exponent < 5; ++exponent) result.denominator_ *= 10;
  return result;
}

size_t Share::Times(size_t size) const {
  return static_cast<size_t>((absl::uint128(size) * numerator_ + denominator_ - 1) / denominator_);
}

std::string ValuesOption(Precision precision) {
  if (precision == Precision::kFp32) return "";
  return absl::StrCat(",values=", kPrecisionNames[static_cast<size_t>(precision)]);
}

}  // namespace gradwire
