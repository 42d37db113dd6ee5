#ifndef GRADWIRE_CC_BASE_STATUS_MACROS_H_
#define GRADWIRE_CC_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

// Returns from the enclosing function if the absl::Status `expression` is an
// error.
#define GRADWIRE_RETURN_IF_ERROR(expression)                                \
  do {                                                                      \
    if (absl::Status gradwire_status = (expression); !gradwire_status.ok()) \
      return gradwire_status;                                               \
  } while (false)

// Moves the value of the absl::StatusOr `expression` into `target`, which may
// be a declaration, or returns its error from the enclosing function.
#define GRADWIRE_ASSIGN_OR_RETURN(target, expression) \
  GRADWIRE_ASSIGN_OR_RETURN_VIA(GRADWIRE_JOIN(gradwire_result, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are declarations.
#define GRADWIRE_ASSIGN_OR_RETURN_VIA(result, target, expression) \
  auto result = (expression);                                     \
  if (!result.ok()) return std::move(result).status();            \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define GRADWIRE_JOIN(a, b) GRADWIRE_JOIN_EXPANDED(a, b)
#define GRADWIRE_JOIN_EXPANDED(a, b) a##b

#endif  // GRADWIRE_CC_BASE_STATUS_MACROS_H_
