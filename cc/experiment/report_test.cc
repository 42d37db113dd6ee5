#include "cc/experiment/report.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "cc/experiment/plot.h"
#include "cc/experiment/user_text.h"

namespace gradwire {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(ReportTest, TheTableHasMeansOverSeedsAndNamesDivergence) {
  const Curve first{1, {{0, 1, 0, 0}, {9, 1e-2, 1000, 2'000'000}}};
  const Curve second{2, {{0, 1, 0, 0}, {9, 1e-4, 3000, 2'000'000}}};
  const Curve lost{2, {{0, 1, 0, 0}}, 7};
  const std::string table = FormatTable({{"mcm", {first, second}}, {"sign", {first, lost}}});
  EXPECT_THAT(table, ContainsRegex("mcm +-3.00 +-4.00 to -2.00 +2 kB +2 MB +2 MB\n"));
  EXPECT_THAT(table, ContainsRegex("sign +diverged by round 7, with 1 of 2 seeds\n"));
}

TEST(ReportTest, TheCsvHasARowForEachSample) {
  EXPECT_EQ(FormatCsv({{"topk:0.1,values=bf16", {{4, {{0, 1.5, 0, 0}, {9, 1e-12, 10, 20}}}}}}),
            "method,seed,round,excess_loss,bytes_up,bytes_down,diverged\n"
            "\"topk:0.1,values=bf16\",4,0,1.5,0,0,0\n"
            "\"topk:0.1,values=bf16\",4,9,1e-12,10,20,0\n");
}

TEST(UserTextTest, StaysText) {
  EXPECT_EQ(CsvField("=1+1"), "'=1+1");
  EXPECT_EQ(CsvField("\t@a\"b\n"), "\"' @a\"\"b?\"");
  EXPECT_EQ(XmlText("<a b='&'>\x01"), "&lt;a b=&apos;&amp;&apos;&gt;?");
  EXPECT_EQ(Printable("données"), "données");
  EXPECT_EQ(Printable("donn\351es"), "donn?es");
}

TEST(PlotTest, DrawsFromCornerToCornerAndEscapesNames) {
  Plot plot{"a<b", "", "", "", Plot::Scale::kLogBytes};
  plot.lines = {{"up[size<9]=sign", {{3, 0, 0, 0}, {6, -8, -8, -8}}}};
  const std::string svg = plot.Svg();
  EXPECT_THAT(svg, HasSubstr("<rect x='64' y='62' width='576' height='360'"));
  EXPECT_THAT(svg, HasSubstr("<polyline points='64.0,62.0 640.0,422.0 '"));
  for (const char* text : {">a&lt;b<", ">up[size&lt;9]=sign<", ">1 kB<", ">1 MB<", ">-8<"})
    EXPECT_THAT(svg, HasSubstr(text));
}

TEST(PlotTest, TakesEmptyFlatAndRunawayLines) {
  for (const Plot::Line& line : {Plot::Line{"a", {}}, Plot::Line{"a", {{1, 1, 1, 1}}},
                                 Plot::Line{"a", {{0, 0, 0, 0}, {1, 300, 300, 300}}}}) {
    Plot plot;
    plot.ceiling = 2;
    plot.lines = {line};
    EXPECT_THAT(plot.Svg(), Not(ContainsRegex("nan|inf|>300<")));
  }
}

}  // namespace

}  // namespace gradwire
