#ifndef GRADWIRE_CC_TESTING_STATUS_MATCHERS_H_
#define GRADWIRE_CC_TESTING_STATUS_MATCHERS_H_

#include <gmock/gmock.h>

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace gradwire::testing {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <class T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr with this code, whose message contains `text`.
MATCHER_P2(FailsWith, code, text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code && status.message().find(text) != std::string::npos;
}

inline auto IsInvalid(const std::string& text) {
  return FailsWith(absl::StatusCode::kInvalidArgument, text);
}

}  // namespace gradwire::testing

#define ASSERT_OK(expression) ASSERT_EQ(::gradwire::testing::StatusOf(expression), absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(::gradwire::testing::StatusOf(expression), absl::OkStatus())

#endif  // GRADWIRE_CC_TESTING_STATUS_MATCHERS_H_
