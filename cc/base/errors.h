#ifndef GRADWIRE_CC_BASE_ERRORS_H_
#define GRADWIRE_CC_BASE_ERRORS_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace gradwire {

// Returns an InvalidArgument error whose message is the joined `parts`.
template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Returns a user's text in quotes, escaped and cut to a length fit for a message.
std::string Quoted(absl::string_view text);

// Returns `status` with "`context`: " before its message, if it is an error.
absl::Status Annotate(absl::string_view context, const absl::Status& status);

// Returns `status` with the name of the parameter that it is about.
absl::Status AboutParameter(absl::string_view name, const absl::Status& status);

// Describes the exception being handled. Call it only inside a catch block.
absl::Status CurrentExceptionAsStatus();

// Returns what `function` returns, an absl::Status or StatusOr, or the error
// for whatever it throws. LibTorch reports its failures as exceptions.
template <class Function>
auto CatchAsStatus(const Function& function) -> decltype(function()) {
  try {
    return function();
  } catch (...) {
    return CurrentExceptionAsStatus();
  }
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_ERRORS_H_
