#include "cc/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <iterator>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

std::string Dashed(absl::string_view name) { return absl::StrCat("--", name); }

// `also` is one more spelling, or empty.
CLI::Option* Declare(CLI::App& app, const Flag& flag, const std::string& also = "") {
  const std::string names =
      absl::StrCat(flag.letter == 0 ? "" : absl::StrFormat("-%c,", flag.letter), Dashed(flag.name),
                   also.empty() || also == flag.name ? "" : "," + Dashed(also));
  CLI::Option* option = flag.value.empty() ? app.add_flag(names) : app.add_option(names);
  return option->description(std::string(flag.help))
      ->option_text(std::string(flag.value))
      ->take_all();
}

// Returns the flag's value, or "" if it was not given or is a switch that is off.
absl::StatusOr<absl::string_view> ValueOf(const Flag& flag, const CLI::Option& option) {
  if (option.empty()) return "";
  if (option.count() > 1) return Invalid(Dashed(flag.name), " is given twice");
  absl::string_view value = option.results().front();
  // As in -n=4.
  if (flag.letter != 0) absl::ConsumePrefix(&value, "=");
  if (!flag.value.empty()) {
    if (value.empty() || absl::StartsWith(value, "--"))
      return Invalid(Dashed(flag.name), " needs a value: ", flag.value);
    return value;
  }
  bool on = false;
  if (absl::SimpleAtob(value, &on)) return on ? value : "";
  return Invalid(Dashed(flag.name), " is true or false, and not ", Quoted(value));
}

}  // namespace

absl::StatusOr<Arguments> Arguments::Parse(absl::Span<const Flag> flags,
                                           absl::Span<const absl::string_view> words) {
  const auto* const end = absl::c_find(words, "--");
  // CLI11 takes the words last first.
  std::vector<std::string> reversed(std::make_reverse_iterator(end), words.rend());
  for (const std::string& word : reversed) {
    // It would give --out=$UNSET the next word.
    if (absl::StartsWith(word, "--") && word.find('=') == word.size() - 1)
      return Invalid(Quoted(word), " needs a value");
  }
  CLI::App app;
  // A positional option would take "[a,b]" for a list.
  app.allow_extras();
  for (const Flag& flag : flags) Declare(app, flag, absl::StrReplaceAll(flag.name, {{"_", "-"}}));
  Arguments result;
  try {
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    result.wants_help_ = true;
    return result;
  } catch (const CLI::ArgumentMismatch&) {
    return Invalid(*std::prev(end), " needs a value");
  }

  result.positional_ = app.remaining();
  for (const std::string& word : result.positional_) {
    if (word.size() > 1 && word[0] == '-')
      return Invalid("there is no flag ", Quoted(word.substr(0, word.find('='))));
  }
  if (end != words.end()) result.positional_.insert(result.positional_.end(), end + 1, words.end());
  for (const Flag& flag : flags) {
    GRADWIRE_ASSIGN_OR_RETURN(result.values_[std::string(flag.name)],
                              ValueOf(flag, *app.get_option(Dashed(flag.name))));
  }
  return result;
}

absl::string_view Arguments::Text(absl::string_view name, absl::string_view otherwise) const {
  const auto found = values_.find(name);
  return found == values_.end() || found->second.empty() ? otherwise : found->second;
}

absl::Status Arguments::Read(absl::string_view name, int64_t& value) const {
  if (!Has(name)) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(value, ParseInteger(Dashed(name), Text(name)));
  return absl::OkStatus();
}

absl::Status Arguments::Read(absl::string_view name, double& value) const {
  if (!Has(name)) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(value, ParseNumber(Dashed(name), Text(name)));
  return absl::OkStatus();
}

absl::StatusOr<size_t> Arguments::Choose(absl::string_view name,
                                         absl::Span<const absl::string_view> choices) const {
  return ParseChoice("a value of " + Dashed(name),
                     absl::StrReplaceAll(absl::AsciiStrToLower(Text(name)), {{"-", "_"}}), choices);
}

std::string DescribeFlags(absl::Span<const Flag> flags) {
  CLI::App app;
  CLI::Formatter formatter;
  formatter.column_width(30);
  formatter.right_column_width(70);
  formatter.long_option_alignment_ratio(0.2F);
  std::string text;
  for (const Flag& flag : flags) text += formatter.make_option(Declare(app, flag), false);
  return text;
}

}  // namespace gradwire
