#include "cc/codec/spec_words.h"

#include <cmath>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cc/base/errors.h"

namespace gradwire {

std::string NormalizeSpec(absl::string_view text) {
  std::string normal;
  for (const char each : text) {
    // Text that is pasted from a page can hold no-break spaces, which take two bytes.
    if (each == '\xA0' && !normal.empty() && normal.back() == '\xC2') {
      normal.pop_back();
    } else if (!absl::ascii_isspace(each)) {
      normal.push_back(absl::ascii_tolower(each));
    }
  }
  return normal;
}

absl::StatusOr<double> ParseNumber(absl::string_view what, absl::string_view text) {
  double number = 0;
  const bool is_number = absl::SimpleAtod(text, &number);
  if (is_number && std::isfinite(number)) return number;
  return Invalid(
      what, " must be a number, but is ", Quoted(text), is_number ? ", which is not finite" : "",
      absl::StrContains(text, ',') ? ". Decimals take a point, and a number has no commas" : "");
}

absl::StatusOr<int64_t> ParseInteger(absl::string_view what, absl::string_view text) {
  int64_t number = 0;
  if (absl::SimpleAtoi(text, &number)) return number;
  return Invalid(what, " must be a whole number, but is ", Quoted(text));
}

absl::StatusOr<size_t> ParseChoice(absl::string_view what, absl::string_view text,
                                   absl::Span<const absl::string_view> choices) {
  const auto* found = absl::c_find(choices, text);
  if (found != choices.end()) return found - choices.begin();
  return Invalid(Quoted(text), " is not ", what, ". The choices are ",
                 absl::StrJoin(choices, ", "));
}

absl::StatusOr<SpecWords> SpecWords::Split(absl::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, ',');
  const size_t colon = parts[0].find(':');
  SpecWords words{parts[0].substr(0, colon)};
  if (colon != absl::string_view::npos) words.argument = parts[0].substr(colon + 1);
  for (const absl::string_view part : absl::MakeSpan(parts).subspan(1)) {
    const size_t equals = part.find('=');
    if (equals == absl::string_view::npos) {
      return Invalid(
          Quoted(part),
          " after a comma must have the form OPTION=VALUE. Numbers take a decimal point");
    }
    if (!words.options.emplace(part.substr(0, equals), part.substr(equals + 1)).second) {
      return Invalid("the option ", Quoted(part.substr(0, equals)), " is given twice");
    }
  }
  return words;
}

absl::Status SpecWords::CheckOptions(absl::Span<const absl::string_view> allowed) const {
  for (const auto& [option, value] : options) {
    if (absl::c_linear_search(allowed, option)) continue;
    return Invalid(name, " has no option ", Quoted(option),
                   allowed.empty() ? "" : ". Its options are ", absl::StrJoin(allowed, ", "),
                   ". Other settings follow a semicolon");
  }
  return absl::OkStatus();
}

absl::string_view SpecWords::OptionOr(absl::string_view option, absl::string_view otherwise) const {
  const auto found = options.find(option);
  return found == options.end() ? otherwise : found->second;
}

}  // namespace gradwire
