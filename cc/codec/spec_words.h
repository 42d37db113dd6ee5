#ifndef GRADWIRE_CC_CODEC_SPEC_WORDS_H_
#define GRADWIRE_CC_CODEC_SPEC_WORDS_H_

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

// Returns a user's text in quotes, escaped and cut to a length fit for a message.
std::string Quoted(absl::string_view text);

// Returns the shortest text that ParseNumber reads as exactly this number.
std::string NumberText(double number);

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
