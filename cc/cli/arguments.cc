#include "cc/cli/arguments.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"

namespace gradwire {
namespace {

constexpr size_t kColumns = 100;

std::string Shown(absl::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(text), "\"");
}

const Flag* Find(absl::Span<const Flag> flags, absl::string_view typed) {
  absl::ConsumePrefix(&typed, "-");
  const bool is_letter = !absl::ConsumePrefix(&typed, "-") && typed.size() == 1;
  const std::string name = absl::StrReplaceAll(typed, {{"-", "_"}});
  for (const Flag& flag : flags) {
    if (is_letter ? flag.letter == typed[0] : flag.name == name) return &flag;
  }
  return nullptr;
}

std::string Heading(const Flag& flag) {
  return absl::StrCat("  ", flag.letter == 0 ? "" : absl::StrFormat("-%c, ", flag.letter), "--",
                      flag.name, flag.value.empty() ? "" : " ", flag.value);
}

}  // namespace

absl::StatusOr<Arguments> Arguments::Parse(absl::Span<const Flag> flags,
                                           absl::Span<const absl::string_view> words) {
  Arguments result;
  while (!words.empty()) {
    const absl::string_view word = words.front();
    if (word == "--") {
      result.positional_.insert(result.positional_.end(), words.begin() + 1, words.end());
      break;
    }
    if (word == "--help" || word == "-h") {
      result.wants_help_ = true;
      break;
    }
    if (word.size() > 1 && word[0] == '-') {
      GRADWIRE_RETURN_IF_ERROR(result.TakeFlag(flags, words));
    } else {
      result.positional_.emplace_back(word);
      words.remove_prefix(1);
    }
  }
  return result;
}

absl::Status Arguments::TakeFlag(absl::Span<const Flag> flags,
                                 absl::Span<const absl::string_view>& words) {
  const absl::string_view word = words.front();
  words.remove_prefix(1);
  const size_t equals = word.find('=');
  const Flag* flag = Find(flags, word.substr(0, equals));
  if (flag == nullptr) return Invalid("there is no flag ", Shown(word.substr(0, equals)));
  absl::string_view value;
  if (equals != absl::string_view::npos) {
    value = word.substr(equals + 1);
  } else if (flag->value.empty()) {
    value = "true";
  } else if (!words.empty() && !absl::StartsWith(words.front(), "--")) {
    value = words.front();
    words.remove_prefix(1);
  }
  bool on = true;
  if (flag->value.empty() && !absl::SimpleAtob(value, &on))
    return Invalid("--", flag->name, " is true or false, and not ", Shown(value));
  if (value.empty()) return Invalid("--", flag->name, " needs a value: ", flag->value);
  if (Has(flag->name) && !flag->repeats) return Invalid("--", flag->name, " is given twice");
  if (on) values_[std::string(flag->name)].emplace_back(value);
  return absl::OkStatus();
}

absl::Span<const std::string> Arguments::All(absl::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) return {};
  return found->second;
}

absl::Status Arguments::Read(absl::string_view name, std::string& value) const {
  if (Has(name)) value = All(name).back();
  return absl::OkStatus();
}

absl::Status Arguments::Read(absl::string_view name, int64_t& value) const {
  if (!Has(name) || absl::SimpleAtoi(All(name).back(), &value)) return absl::OkStatus();
  return Invalid("--", name, " takes a whole number, and not ", Shown(All(name).back()));
}

absl::Status Arguments::Read(absl::string_view name, double& value) const {
  if (!Has(name) || (absl::SimpleAtod(All(name).back(), &value) && std::isfinite(value)))
    return absl::OkStatus();
  return Invalid("--", name, " takes a number such as 0.5, and not ", Shown(All(name).back()));
}

absl::StatusOr<size_t> Arguments::Choose(absl::string_view name,
                                         absl::Span<const absl::string_view> choices) const {
  const std::string typed =
      absl::StrReplaceAll(absl::AsciiStrToLower(All(name).back()), {{"-", "_"}});
  for (size_t index = 0; index < choices.size(); ++index) {
    if (choices[index] == typed) return index;
  }
  return Invalid("--", name, " is one of ", absl::StrJoin(choices, ", "), ", and not ",
                 Shown(All(name).back()));
}

std::string DescribeFlags(absl::Span<const Flag> flags) {
  size_t indent = 0;
  for (const Flag& flag : flags) indent = std::max(indent, Heading(flag).size() + 2);
  std::string text;
  for (const Flag& flag : flags) {
    std::string line = Heading(flag);
    line.resize(indent, ' ');
    for (const absl::string_view word : absl::StrSplit(flag.help, ' ')) {
      if (line.size() + 1 + word.size() > kColumns) {
        absl::StrAppend(&text, line, "\n");
        line.assign(indent, ' ');
      }
      absl::StrAppend(&line, " ", word);
    }
    absl::StrAppend(&text, line, "\n");
  }
  return text;
}

}  // namespace gradwire
