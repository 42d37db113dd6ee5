#include "cc/codec/rule_names.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

const std::string* FirstMatch(const std::string& pattern, absl::Span<const std::string> names) {
  CodecRule any_size;
  any_size.names = pattern;
  const auto* const found =
      absl::c_find_if(names, [&](const std::string& name) { return any_size.Matches(name, 1); });
  return found == names.end() ? nullptr : found;
}

}  // namespace

absl::Status CheckPattern(absl::string_view what, const std::string& pattern,
                          absl::Span<const std::string> names) {
  if (names.empty() || FirstMatch(pattern, names) != nullptr) return absl::OkStatus();
  const std::string* near = FirstMatch(absl::StrCat("*", pattern, "*"), names);
  return Invalid(what, " ", Quoted(pattern),
                 " matches no parameter. A pattern must cover a whole name, such as ",
                 Quoted(near != nullptr ? *near : names[0]),
                 ", and * stands for any text. Correct the rule, or remove it");
}

absl::Status CheckRuleNames(const Compression& compression, absl::Span<const std::string> names) {
  for (const Direction* direction : {&compression.up, &compression.down}) {
    for (const CodecRule& rule : direction->rules)
      GRADWIRE_RETURN_IF_ERROR(CheckPattern("the compression's rule for", rule.names, names));
  }
  return absl::OkStatus();
}

}  // namespace gradwire
