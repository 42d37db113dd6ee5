#include "cc/cli/arguments.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using ::testing::ElementsAre;
using testing::IsInvalid;

enum class Color : uint8_t { kRed, kSkyBlue };
constexpr std::array<absl::string_view, 2> kColors = {"red", "sky_blue"};

constexpr std::array kFlags = {
    Flag{"worker_count", "N", "How many.", 'n'},
    Flag{"rate", "R", "How fast."},
    Flag{"json", "", "A switch."},
    Flag{"color", "NAME", "Which."},
    Flag{"tag", "TEXT", "Any."},
};

absl::StatusOr<Arguments> Parse(absl::Span<const absl::string_view> words) {
  return Arguments::Parse(kFlags, words);
}

TEST(ArgumentsTest, ReadsEachSpellingOfAFlag) {
  for (const std::vector<absl::string_view>& words : std::vector<std::vector<absl::string_view>>{
           {"--worker_count", "-4"}, {"--worker-count=-4"}, {"-n", "-4"}, {"-n=-4"}}) {
    int64_t count = 0;
    EXPECT_OK(Parse(words).value().Read("worker_count", count));
    EXPECT_EQ(count, -4) << words[0];
  }
}

TEST(ArgumentsTest, MixesFlagsWithOtherWords) {
  const Arguments arguments =
      Parse({"a", "--json", "b", "--tag=x=1", "--color", "Sky-Blue"}).value();
  EXPECT_THAT(arguments.positional(), ElementsAre("a", "b"));
  EXPECT_EQ(arguments.Text("tag"), "x=1");
  EXPECT_TRUE(arguments.Has("json"));
  Color color = Color::kRed;
  EXPECT_OK(arguments.Read("color", kColors, color));
  EXPECT_EQ(color, Color::kSkyBlue);
  double rate = 7;
  EXPECT_OK(arguments.Read("rate", rate));
  EXPECT_EQ(rate, 7);
  EXPECT_FALSE(Parse({"--json=false"})->Has("json"));
}

TEST(ArgumentsTest, LeavesUsersTextAsItIs) {
  const Arguments arguments = Parse({"[a,b]", "--tag", "[c,d]", "++", "-", "", "/x"}).value();
  EXPECT_THAT(arguments.positional(), ElementsAre("[a,b]", "++", "-", "", "/x"));
  EXPECT_EQ(arguments.Text("tag"), "[c,d]");
  int64_t count = 0;
  EXPECT_OK(Parse({"-n", "010"})->Read("worker_count", count));
  EXPECT_EQ(count, 10);
}

TEST(ArgumentsTest, LeavesWhatFollowsTwoDashes) {
  const Arguments arguments = Parse({"-n", "4", "--", "java", "--help", "-n"}).value();
  EXPECT_THAT(arguments.positional(), ElementsAre("java", "--help", "-n"));
  EXPECT_FALSE(arguments.wants_help());
  EXPECT_TRUE(Parse({"a", "-h"})->wants_help());
}

TEST(ArgumentsTest, NamesTheMistake) {
  EXPECT_THAT(Parse({"--jsno"}), IsInvalid("no flag \"--jsno\""));
  EXPECT_THAT(Parse({"--rate"}), IsInvalid("--rate needs a value"));
  EXPECT_THAT(Parse({"--rate", "--json"}), IsInvalid("--rate needs a value"));
  EXPECT_THAT(Parse({"--rate=1", "--rate=2"}), IsInvalid("--rate is given twice"));
  EXPECT_THAT(Parse({"--worker_count=1", "--worker-count=2"}), IsInvalid("is given twice"));
  EXPECT_THAT(Parse({"--tag=", "a"}), IsInvalid("needs a value"));
  EXPECT_THAT(Parse({"--tag", "", "a"}), IsInvalid("--tag needs a value"));
  EXPECT_THAT(Parse({"-n", "--", "a"}), IsInvalid("-n needs a value"));
  EXPECT_THAT(Parse({"--json=maybe"}), IsInvalid("true or false"));
  double rate = 0;
  EXPECT_THAT(Parse({"--rate=nan"})->Read("rate", rate), IsInvalid("--rate must be a number"));
  int64_t count = 0;
  EXPECT_THAT(Parse({"-n", "1.5"})->Read("worker_count", count), IsInvalid("whole number"));
  Color color = Color::kRed;
  EXPECT_THAT(Parse({"--color=green"})->Read("color", kColors, color), IsInvalid("red, sky_blue"));
}

}  // namespace

}  // namespace gradwire
