#ifndef GRADWIRE_CC_CLI_ARGUMENTS_H_
#define GRADWIRE_CC_CLI_ARGUMENTS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/base/status_macros.h"

namespace gradwire {

// One option of a subcommand.
struct Flag {
  // Typed after two dashes, with - or _ between its words.
  absl::string_view name;
  // What the help calls its value. A switch has none.
  absl::string_view value;
  absl::string_view help;
  // A short form, as in -n 4.
  char letter = 0;
};

// What a user typed after a subcommand's name. Immutable.
class Arguments {
 public:
  // Takes `--name VALUE` and `--name=VALUE`, before or after other words. All
  // that follows `--` is positional. InvalidArgument names a flag that is
  // unknown, repeated or without its value.
  static absl::StatusOr<Arguments> Parse(absl::Span<const Flag> flags,
                                         absl::Span<const absl::string_view> words);

  // Whether there was a --help or a -h. Nothing else has then been read.
  bool wants_help() const { return wants_help_; }

  const std::vector<std::string>& positional() const { return positional_; }

  bool Has(absl::string_view name) const { return !Text(name).empty(); }
  // Returns `otherwise` if the flag was not given.
  absl::string_view Text(absl::string_view name, absl::string_view otherwise = "") const;

  // Each leaves `value` alone if the flag was not given. InvalidArgument names
  // the flag. A double is finite.
  absl::Status Read(absl::string_view name, int64_t& value) const;
  absl::Status Read(absl::string_view name, double& value) const;

  // Sets `value` to the enumerator whose place in `choices` was typed.
  template <class Enum>
  absl::Status Read(absl::string_view name, absl::Span<const absl::string_view> choices,
                    Enum& value) const {
    if (!Has(name)) return absl::OkStatus();
    GRADWIRE_ASSIGN_OR_RETURN(const size_t index, Choose(name, choices));
    value = static_cast<Enum>(index);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<size_t> Choose(absl::string_view name,
                                absl::Span<const absl::string_view> choices) const;

  bool wants_help_ = false;
  std::vector<std::string> positional_;
  std::map<std::string, std::string, std::less<>> values_;
};

// Lists the flags for a help text, in lines of at most 100 columns.
std::string DescribeFlags(absl::Span<const Flag> flags);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_ARGUMENTS_H_
