#include "cc/base/text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/string_stream.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using testing::FailsWith;
using testing::IsInvalid;

absl::StatusOr<std::string> Read(absl::string_view saved) {
  const std::string path = ::testing::TempDir() + "/saved";
  std::ofstream(path) << saved;
  return ReadTextFile(path, 32);
}

TEST(TextTest, EachFormOfAFileIsTheSameText) {
  for (const char* saved : {"x\n\n\xC3\xA9\n", "x\r\n\r\n\xC3\xA9\r\n", "x\r\r\xC3\xA9",
                            "\xEF\xBB\xBFx\n\r\n\xEF\xBB\xBF\xC3\xA9"}) {
    EXPECT_EQ(Read(saved).value(), "x\n\n\xC3\xA9\n") << saved;
  }
  EXPECT_EQ(Read("").value(), "");
}

TEST(TextTest, NamesTheFileAndWhyItIsNotText) {
  EXPECT_THAT(Read({"\xFF\xFEx\0\r\0\n\0", 8}), IsInvalid("saved: line 1: this is not UTF-8 text"));
  EXPECT_OK(Read(std::string(32, 'x')));
  EXPECT_THAT(Read(std::string(33, 'x')), IsInvalid("saved is larger than 32 bytes"));
  EXPECT_THAT(ReadTextFile("absent", 1), FailsWith(absl::StatusCode::kNotFound, "absent"));
}

TEST(TextTest, StopsAtTheLineThatPassesTheLimit) {
  StringSource source("123\r\n1234\n");
  EXPECT_THAT(
      ReadLines(source, [](absl::string_view /*line*/) { return absl::OkStatus(); }, {3, "this"}),
      FailsWith(absl::StatusCode::kResourceExhausted, "line 2: it is too long for this"));
}

}  // namespace
}  // namespace gradwire
