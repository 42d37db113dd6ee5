#include "cc/experiment/libsvm.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/base/string_stream.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using testing::IsInvalid;

absl::StatusOr<Points> Read(absl::string_view text, Labels labels = Labels::kTwoClasses,
                            const PointLimits& limits = {}) {
  StringSource source(text);
  return ReadLibsvm(source, labels, limits);
}

auto IsTooLarge(const std::string& text) {
  return FailsWith(absl::StatusCode::kResourceExhausted, text);
}

TEST(LibsvmTest, ReadsEachFormOfOneFile) {
  for (const absl::string_view text : {
           "+1 1:0.5 3:-2\n-1 2:1\n-1\n",
           "+1 1:0.5 3:-2\r\n-1 2:1\r\n-1\r\n",
           "+1 1:0.5 3:-2\r-1 2:1\r-1",
           "\xEF\xBB\xBF+1 1:0.5 3:-2\n-1 2:1\n-1\n",
           "+1\t1:0.5\t3:-2\t\n  -1   2:1 \n-1\n",
           "# From a survey\n\n+1 1:0.5 3:-2 # 4:4\n \t\n-1 2:1#\n-1\n\n",
           "1 qid:7 1:0.5 3:-2\n0 qid:7 2:1\n0 qid:8\n",
           "2 1:0.5 3:-2\n1 2:1\n1\n",
           "1.0 3:-2E0 1:+.5\n0e0 2:1.\n-0\n",
           "1 0:0.5 2:-2\n0 1:1\n0\n",
       }) {
    SCOPED_TRACE(text);
    const absl::StatusOr<Points> points = Read(text);
    ASSERT_OK(points);
    EXPECT_EQ(points->features, 3);
    EXPECT_THAT(points->labels, ElementsAre(1, -1, -1));
    EXPECT_THAT(points->values, ElementsAre(0.5, 0, -2, 0, 1, 0, 0, 0, 0));
  }
}

TEST(LibsvmTest, KeepsNumericLabels) {
  EXPECT_THAT(Read("2.5 1:1\n0 1:2\n-7 1:3\n", Labels::kNumbers)->labels, ElementsAre(2.5, 0, -7));
}

TEST(LibsvmTest, NamesABadLine) {
  for (const auto& [line, problem] : std::map<std::string, std::string>{
           {"1 1:1 2", "\"2\" is not INDEX:VALUE"},
           {"1 1:", "\"1:\": the value must be a number"},
           {"1 1:nan", "\"1:nan\": the value must be a number"},
           {"1 1:1e999",
            R"("1:1e999": the value must be a number, but is "1e999", which is not finite)"},
           {"1 1:0,5",
            R"("1:0,5": the value must be a number, but is "0,5". Decimals take a point)"},
           {"1 -1:1", "the index in \"-1:1\""},
           {"1 99999999999:1", "the index in"},
           {"1 2:1 1:1 2:3", "the index 2 comes twice"},
           {"1:1 2:1", "it must begin with a label"},
           {"yes 1:1", "the label must be a number, but is \"yes\""},
           {"3 1:1", "the label 3 is a third class, after 1 and 0"},
           {std::string("1\0", 2), "this is not UTF-8 text"},
       }) {
    EXPECT_THAT(Read("# Title\r\n1 1:1\r\n\r\n0 1:2\r\n" + line + "\r\n1 1:1\r\n"),
                IsInvalid("line 5: " + problem));
  }
}

TEST(LibsvmTest, RefusesAFileWithNothingToLearn) {
  EXPECT_THAT(Read("\n# Nothing\n"), IsInvalid("no points"));
  EXPECT_THAT(Read("1\n0\n"), IsInvalid("no INDEX:VALUE"));
  EXPECT_THAT(Read("1 1:1\n1 1:2\n"), IsInvalid("every label is 1"));
  EXPECT_THAT(Read("BZh91AY&SY"), IsInvalid("compressed"));
}

TEST(LibsvmTest, CountsLinesAcrossReads) {
  // Lines of seven bytes put a read's end at each place in a line, and between CR and LF.
  std::string text;
  for (int line = 0; line < 70000; ++line) absl::StrAppend(&text, line % 2, " 1:5\r\n");
  EXPECT_EQ(Read(text)->values, std::vector<double>(70000, 5));
  EXPECT_THAT(Read(text + "bad"), IsInvalid("line 70001: "));
}

// Repeats its text for ever.
class EndlessSource : public ByteSource {
 public:
  explicit EndlessSource(absl::string_view text) : text_(text) {}

  absl::StatusOr<size_t> Read(char* buffer, size_t size) override {
    for (size_t i = 0; i < size; ++i) buffer[i] = text_[position_++ % text_.size()];
    return size;
  }
  std::optional<uint64_t> Remaining() const override { return std::nullopt; }

 private:
  absl::string_view text_;
  size_t position_ = 0;
};

TEST(LibsvmTest, StopsAtTheLineThatPassesALimit) {
  EXPECT_THAT(Read("1 1:1\n0 4000000000:1\n"), IsTooLarge("line 2: 4000000000 features"));
  EXPECT_OK(Read("1 1:1\n0 3000:1\n", Labels::kTwoClasses, {/*max_features=*/3000}));
  EndlessSource lines("1 2048:1\n");
  EXPECT_THAT(ReadLibsvm(lines, Labels::kNumbers), IsTooLarge("line 32769: 32769 points"));
  EndlessSource one_line("1 ");
  EXPECT_THAT(ReadLibsvm(one_line, Labels::kNumbers), IsTooLarge("line 1: it is too long"));
}

}  // namespace

}  // namespace gradwire
