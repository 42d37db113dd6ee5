#ifndef GRADWIRE_CC_CODEC_SPEC_WORDS_H_
#define GRADWIRE_CC_CODEC_SPEC_WORDS_H_

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace gradwire {

// Returns `text` in lower case, without its spaces.
std::string NormalizeSpec(absl::string_view text);

// Returns the shortest text that ParseNumber reads as exactly this number.
template <class Real>
std::string ShortestText(Real number) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}
inline std::string NumberText(double number) { return ShortestText(number); }

// Each returns InvalidArgument, which names `what` and any choices.
absl::StatusOr<double> ParseNumber(absl::string_view what, absl::string_view text);
absl::StatusOr<int64_t> ParseInteger(absl::string_view what, absl::string_view text);
absl::StatusOr<size_t> ParseChoice(absl::string_view what, absl::string_view text,
                                   absl::Span<const absl::string_view> choices);

// The parts of "NAME:ARGUMENT,OPTION=VALUE,...".
struct SpecWords {
  // `text` is normalized, and must outlive the result.
  static absl::StatusOr<SpecWords> Split(absl::string_view text);

  // Returns InvalidArgument if there is an option that is not `allowed`.
  absl::Status CheckOptions(absl::Span<const absl::string_view> allowed) const;

  absl::string_view OptionOr(absl::string_view option, absl::string_view otherwise) const;

  absl::string_view name;
  std::optional<absl::string_view> argument;
  std::map<absl::string_view, absl::string_view> options;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_SPEC_WORDS_H_
