// Runs the `gradwire` program itself.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace gradwire {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

class CompareTest : public ::testing::Test {
 protected:
  CompareTest() { std::filesystem::create_directories(folder_); }
  ~CompareTest() override { std::filesystem::remove_all(folder_); }

  // Returns both of the program's outputs, as `bazel run` from the test's folder would.
  std::string Gradwire(int expected_status, absl::string_view words) const {
    const std::string command =
        absl::StrCat("BUILD_WORKING_DIRECTORY='", folder_, "' cc/cli/gradwire ", words, " >'",
                     folder_, "/log' 2>&1");
    // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor): one thread, fixed words.
    const int status = std::system(command.c_str());
    EXPECT_TRUE(WIFEXITED(status));
    EXPECT_EQ(WEXITSTATUS(status), expected_status) << Read("log");
    return Read("log");
  }

  std::string Read(absl::string_view name) const {
    std::ifstream file(absl::StrCat(folder_, "/", name));
    return {std::istreambuf_iterator<char>(file), {}};
  }

  void Write(absl::string_view name, absl::string_view text) const {
    std::ofstream(absl::StrCat(folder_, "/", name)) << text;
  }

 private:
  const std::string folder_ = ::testing::TempDir() + "/compare";
};

TEST_F(CompareTest, ShowsProgressAndATableAndWritesItsFiles) {
  const std::string folder =
      "comparisons/logistic_m0_lr0.1_sup1_sdwn1_b10_wd0_norm-2_rounds20_seeds2_sgd-mcm";
  EXPECT_THAT(
      Gradwire(0, "compare sgd mcm --problem logistic --rate 0.1 --batch 10 --rounds 20 --seeds 2"),
      AllOf(HasSubstr("10 unlike workers"), HasSubstr("[4/4] mcm"),
            ContainsRegex("\nmcm +-[0-9.]+ +-[0-9.]+ to -[0-9.]+( +[0-9.]+ kB){3}\n"),
            EndsWith(folder + "\n")));
  EXPECT_THAT(Read(folder + "/curves.csv"), HasSubstr("\nmcm,2,20,"));
  EXPECT_THAT(Read(folder + "/rounds.svg"), AllOf(HasSubstr(">mcm<"), HasSubstr(">rounds<")));
  EXPECT_THAT(Read(folder + "/bytes.svg"), AllOf(HasSubstr(">mcm<"), HasSubstr(">1 kB<")));
}

TEST_F(CompareTest, EveryFlagReachesTheRun) {
  EXPECT_THAT(
      Gradwire(0,
               "compare dore --out elsewhere --split unlike --features 3 --points 9 -n 2 "
               "--participation .5 "
               "--rounds 5 --full --rate 0.5/L --step inverse --momentum 0.9 --weight-decay 0.01 "
               "--average "
               "--levels_up 2 --levels_down 3 --norm max --float64 --seeds 1 --seed 7"),
      AllOf(HasSubstr("18 points, 4 weights"),
            EndsWith(
                "elsewhere/least_squares_m0.9_lr0.5overL_sup2_sdwn3_b1_wd0.01_norm-max-full_unlike_"
                "features3_points9_workers2_rounds5_inverse_p0.5_average_float64_seeds1_seed7_"
                "dore\n")));
}

TEST_F(CompareTest, LearnsFromAFile) {
  Write("my data.txt", "\xEF\xBB\xBF# Three in four\r\n2\t1:1\r\n2 1:1\r\n\r\n2 1:1\r\n1 1:1\r\n");
  EXPECT_THAT(
      Gradwire(0, "compare sgd --data 'my data.txt' -n 2 --full --step constant --rounds 50"),
      AllOf(HasSubstr("its least is 0.562335"), ContainsRegex("\nsgd +-1[0-9]")));
}

TEST_F(CompareTest, ReportsDivergenceAndGoesOn) {
  EXPECT_THAT(Gradwire(0, "compare topk:0.1 sgd --rate 50 --seeds 1"),
              AllOf(ContainsRegex("topk:0.1 +diverged by"), ContainsRegex("sgd +diverged by"),
                    Not(HasSubstr("gradwire:"))));
}

TEST_F(CompareTest, FailsBeforeTheFirstRun) {
  Write("bad.txt", "1 1:1\n\n0 1:x\n");
  EXPECT_THAT(Gradwire(1, "compare --data bad.txt"), HasSubstr("bad.txt: line 3: "));
  EXPECT_THAT(Gradwire(1, "compare --data absent"), HasSubstr("No such file"));
  EXPECT_THAT(Gradwire(1, "compare sgd --out bad.txt"),
              AllOf(HasSubstr("bad.txt/"), Not(HasSubstr("[1/"))));
  EXPECT_THAT(Gradwire(1, "compare sgd 'sign; send=change' --participation 0.5"),
              AllOf(HasSubstr("cannot be combined"), Not(HasSubstr("[1/"))));
}

TEST_F(CompareTest, ExplainsMisuse) {
  EXPECT_THAT(Gradwire(2, "compare --json"), HasSubstr("no flag \"--json\""));
  EXPECT_THAT(Gradwire(2, "inspect x --rounds 3"), HasSubstr("no flag \"--rounds\""));
  EXPECT_THAT(Gradwire(2, "compare mcn"), HasSubstr("\"mcn\" is not a preset"));
  EXPECT_THAT(Gradwire(2, "compare --full --batch 3"), HasSubstr("do not go together"));
  EXPECT_THAT(Gradwire(2, "compare --max_features 5"), HasSubstr("limit of 5"));
  EXPECT_THAT(Gradwire(2, "compair"), AllOf(HasSubstr("no command"), HasSubstr("  compare ")));
  EXPECT_THAT(Gradwire(0, "--help"), AllOf(HasSubstr("  inspect "), HasSubstr("  compare ")));
  EXPECT_THAT(Gradwire(0, "compare --help"),
              AllOf(HasSubstr("--rounds N"), Not(HasSubstr("--json"))));
}

}  // namespace

}  // namespace gradwire
