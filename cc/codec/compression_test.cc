#include "cc/codec/compression.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <string>
#include <tuple>

#include "absl/strings/string_view.h"
#include "cc/codec/codec_spec.h"
#include "cc/testing/status_matchers.h"

namespace gradwire::testing {
namespace {

std::string SpecOf(absl::string_view text) { return Compression::Parse(text).value().Spec(); }

TEST(CompressionTest, ACodecAloneAppliesBothWaysAndOneLeftOutIsExact) {
  EXPECT_EQ(SpecOf("topk:0.01"), "up=topk:0.01; down=topk:0.01");
  EXPECT_EQ(SpecOf("up=topk:0.01; down=int8"), "up=topk:0.01; down=int8");
  EXPECT_EQ(SpecOf("down=sign"), "up=exact; down=sign");
  EXPECT_EQ(SpecOf("down=int8; sign"), "up=sign; down=int8");
  EXPECT_EQ(SpecOf("exact"), Compression().Spec());
}

TEST(CompressionTest, CaseSpacesAndOrderDoNotMatter) {
  EXPECT_EQ(SpecOf(" SEND = Gradient ;\n\tUp = Top K : 1E-2 ,\xC2\xA0Values = BF16 ; "),
            SpecOf("up=topk:0.01,values=bf16;send=gradient"));
  EXPECT_EQ(SpecOf("up_feedback=off; feedback=on; sign"),
            SpecOf("sign; feedback=on; up_feedback=off"));
  EXPECT_EQ(SpecOf("qsgd:2; preset=diana"), SpecOf("preset=diana; up=qsgd:2"));
  EXPECT_EQ(ParseCodec(" QSGD : 2 , Bucket=64, NORM = Max").value()->Spec(),
            "qsgd:2,norm=max,bucket=64");
}

TEST(CompressionTest, PresetsAreThePapersSwitches) {
  using Downlink = Compression::Downlink;
  // Uplink, memory, downlink, its kind, and feedback each way.
  using Switches = std::tuple<bool, bool, bool, Downlink, bool, bool>;
  const std::map<std::string, Switches> presets = {
      {"sgd", {false, false, false, Downlink::kGradient, false, false}},
      {"qsgd", {true, false, false, Downlink::kGradient, false, false}},
      {"diana", {true, true, false, Downlink::kGradient, false, false}},
      {"biqsgd", {true, false, true, Downlink::kGradient, false, false}},
      {"artemis", {true, true, true, Downlink::kGradient, false, false}},
      {"doublesqueeze", {true, false, true, Downlink::kGradient, true, true}},
      {"dore", {true, true, true, Downlink::kGradient, false, true}},
      {"mcm", {true, true, true, Downlink::kModel, false, false}},
      {"randmcm", {true, true, true, Downlink::kModelForEach, false, false}},
  };
  for (const auto& [name, expected] : presets) {
    const Compression each = Compression::Parse("preset=" + name).value();
    EXPECT_EQ(Switches(!each.up.IsExact(), each.memory, !each.down.IsExact(), each.downlink,
                       each.up.feedback.value_or(false), each.down.feedback.value_or(false)),
              expected)
        << name;
    EXPECT_EQ(SpecOf(each.Spec()), each.Spec());
  }
}

TEST(CompressionTest, TheFirstRuleThatMatchesChooses) {
  const Compression rules =
      Compression::Parse("topk:0.01; up[*BIAS]=exact; [size<100]=fp16; [a*b*a,size>=500]=int8")
          .value();
  EXPECT_EQ(rules.up.For("02Linear_bias", 10).Spec(), "exact");
  EXPECT_EQ(rules.down.For("02Linear_bias", 99).Spec(), "fp16");
  EXPECT_EQ(rules.down.For("02Linear_bias", 100).Spec(), "topk:0.01");
  EXPECT_EQ(rules.up.For("bias_scale", 100).Spec(), "topk:0.01");
  EXPECT_EQ(rules.up.For("A.b.A", 500).Spec(), "int8");
  EXPECT_EQ(rules.up.For("aba", 499).Spec(), "topk:0.01");
  EXPECT_EQ(rules.up.For("a", 500).Spec(), "topk:0.01");
}

TEST(CompressionTest, ItsSpecLosesNothing) {
  for (const char* spec : {
           "up[*bias]=exact; up[w*,size>=5,size<=9]=sign; up=int4; down[size<=7]=bf16; down=fp16",
           "preset=dgc,momentum=0.99999999,warmup=7; up=topk:0.001; down=exact",
           "up=qsgd:4,norm=1.99999999; down=threshold:3.4028235e+38; participation=0.99999999",
           "up=randomk:1e-07; down=qsgd:1,bucket=5000000000; memory=on; downlink=models",
           "up=sign; up_feedback=off; down=sign; down_feedback=on; send=change; average=12",
       }) {
    EXPECT_EQ(SpecOf(spec), spec);
  }
}

TEST(CompressionTest, EachMistakeIsNamedWithItsChoices) {
  const std::map<std::string, std::string> mistakes = {
      {" ; ", "empty. Write exact"},
      {"top-k:0.1", "\"top-k\" is not a codec. The choices are topk, randomk, threshold, qsgd"},
      {"topk", "needs a number, as in topk:0.01"},
      {"topk=0.01", "write topk:0.01"},
      {"topk:1%", "must be a number, but is \"1%\""},
      {"topk:nan", "must be a number"},
      {"topk:0,01", "Numbers take a decimal point"},
      {"topk:5", "at most 1, as 0.01 is for 1%, but is 5"},
      {"randomk:0", "above 0"},
      {"threshold:-1", "at least 0"},
      {"threshold:1e39", "fit in float32"},
      {"topk:0.1,values=fp8", "The choices are fp32, fp16, bf16, int8, int4, sign"},
      {"topk:0.1; values=bf16", "after a comma"},
      {"up=topk:0.1, down=int8", "Other settings follow a semicolon"},
      {"qsgd:4,size=3", "Its options are norm, bucket"},
      {"qsgd:4,norm=2,norm=3", "given twice"},
      {"qsgd:1.5", "whole number"},
      {"qsgd:32768", "from 0 to 32767"},
      {"qsgd:4,norm=0.5", "max or at least 1"},
      {"qsgd:4,bucket=0", "at least 1"},
      {"int8:256", "takes nothing after a colon"},
      {"int8; sign", "two codecs"},
      {"up=int8; up=sign", "compression \"up=sign\": it is given twice"},
      {"uplink=int8", "The choices are up, down, preset, send"},
      {"mcm", "write preset=mcm"},
      {"preset=adam", "The choices are sgd, qsgd, diana"},
      {"preset=sgd; int8", "compresses nothing"},
      {"preset=dgc; up=sign", "DGC needs topk"},
      {"preset=dgc,momentum=1", "below 1"},
      {"preset=diana; topk:0.1", "a memory needs a bound on its codec's variance"},
      {"preset=mcm; down=sign", "a model downlink needs a bound"},
      {"preset=mcm; feedback=on", "takes no error feedback"},
      {"qsgd:4,norm=1; feedback=on", "error feedback on an unbiased codec needs a bound"},
      {"send=weights", "The choices are gradient, change"},
      {"memory=yes", "The choices are off, on"},
      {"participation=0", "above 0 and at most 1"},
      {"average=-1", "step 0 or later"},
      {"up[*bias=exact", "a rule has the form"},
      {"[size=3]=exact", "compared with <"},
      {"[size>9,size<3]=exact", "match nothing"},
      {"[a,b]=exact", "one pattern"},
      {"[]=exact", "is empty"},
      {"send[a]=change", "only up and down"},
      {std::string(70000, 'x'), "at most 65536 bytes"},
  };
  for (const auto& [spec, message] : mistakes) {
    EXPECT_THAT(Compression::Parse(spec), IsInvalid(message)) << spec.substr(0, 80);
  }
}

TEST(CompressionTest, SettingsMadeByHandAreChecked) {
  Compression compression;
  EXPECT_OK(compression.Validate());
  compression.up.rules.push_back({Exact(), "a;b"});
  EXPECT_THAT(compression.Validate(), IsInvalid("pattern"));
  compression.up.codec = nullptr;
  EXPECT_THAT(compression.Validate(), IsInvalid("null"));
}

}  // namespace

}  // namespace gradwire::testing
