#include "cc/experiment/settings.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "cc/experiment/folder_name.h"
#include "cc/experiment/method.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using testing::IsInvalid;

std::string SpecOf(absl::string_view spec) { return Compression::Parse(spec).value().Spec(); }

TEST(MethodTest, DefaultsFillOnlyWhatAMethodLeavesOut) {
  const MethodDefaults defaults{2, 3, 4, 0.5, true};
  const std::string rest = "; participation=0.5; average=on";
  for (const auto& [method, spec] : std::map<std::string, std::string>{
           {" MCM ", "preset=mcm; up=qsgd:2,norm=4; down=qsgd:3,norm=4" + rest},
           {"qsgd", "preset=qsgd; up=qsgd:2,norm=4" + rest},
           {"preset=artemis; up=qsgd", "preset=artemis; down=qsgd:3,norm=4" + rest},
           {"dore; qsgd:8", "preset=dore; qsgd:8" + rest},
           {"qsgd:8", "qsgd:8" + rest},
           {"dgc", "preset=dgc" + rest},
           {"sgd; participation=1; average=off", "preset=sgd"},
       }) {
    EXPECT_EQ(ParseMethod(method, defaults).value().Spec(), SpecOf(spec)) << method;
  }
}

TEST(MethodTest, AnUnknownNameGetsBothLists) {
  EXPECT_THAT(ParseMethod("mcn"), IsInvalid("randmcm"));
  EXPECT_THAT(ParseMethod("mcn"), IsInvalid("topk"));
}

TEST(SettingsTest, NamesWhatIsOutOfRange) {
  const auto validate = [](void (*change)(Settings&)) {
    Settings settings;
    change(settings);
    return settings.Validate();
  };
  EXPECT_OK(Settings().Validate());
  EXPECT_THAT(validate([](Settings& s) { s.workers = 0; }), IsInvalid("--workers"));
  EXPECT_THAT(validate([](Settings& s) { s.training.rate = -1; }), IsInvalid("--rate"));
  EXPECT_THAT(validate([](Settings& s) { s.methods = {"mcm", "M CM"}; }), IsInvalid("twice"));
  EXPECT_THAT(validate([](Settings& s) { s.method_defaults.norm = 1; }), IsInvalid("variance"));
  EXPECT_THAT(validate([](Settings& s) { s.points_each = 1'000'000'000; }),
              testing::FailsWith(absl::StatusCode::kResourceExhausted, "--max_values"));
}

TEST(FolderNameTest, FollowsThePapersForm) {
  Settings settings = Settings::For(Loss::kLogistic);
  settings.training.rate = 0.1;
  settings.training.rate_over_smoothness = false;
  settings.training.batch = 10;
  EXPECT_EQ(FolderName(settings, {}), "logistic_m0_lr0.1_sup1_sdwn1_b10_wd0_norm-2");
  settings.training.full_gradient = true;
  EXPECT_EQ(FolderName(settings, {}), "logistic_m0_lr0.1_sup1_sdwn1_b10_wd0_norm-2-full");
}

TEST(FolderNameTest, EverySettingChangesIt) {
  std::set<std::string> names = {FolderName({}, {})};
  Settings all;
  for (const auto change : std::vector<void (*)(Settings&)>{
           [](Settings& s) { s.loss = Loss::kLogistic; },
           [](Settings& s) { s.data = "../a b/$(x)\n" + std::string(200, 'y'); },
           [](Settings& s) { s.workers = 3; },
           [](Settings& s) { s.split = Split::kUnlike; },
           [](Settings& s) { s.features = 3; },
           [](Settings& s) { s.points_each = 3; },
           [](Settings& s) { s.weight_decay = 1e-9; },
           [](Settings& s) { s.training.rounds = 3; },
           [](Settings& s) { s.training.batch = 3; },
           [](Settings& s) { s.training.full_gradient = true; },
           [](Settings& s) { s.training.rate = 1.00000001; },
           [](Settings& s) { s.training.rate_over_smoothness = false; },
           [](Settings& s) { s.training.step_rule = StepRule::kInverse; },
           [](Settings& s) { s.training.momentum = 0.9; },
           [](Settings& s) { s.training.float64 = true; },
           [](Settings& s) { s.methods = {"up=sign"}; },
           [](Settings& s) { s.methods = {"up;sign"}; },
           [](Settings& s) { s.method_defaults.levels_up = 3; },
           [](Settings& s) { s.method_defaults.levels_down = 3; },
           [](Settings& s) { s.method_defaults.norm = 3; },
           [](Settings& s) { s.method_defaults.participation = 0.3; },
           [](Settings& s) { s.method_defaults.average = true; },
           [](Settings& s) { s.seeds = 2; },
           [](Settings& s) { s.seed = 2; },
       }) {
    Settings settings;
    change(settings);
    change(all);
    EXPECT_TRUE(names.insert(FolderName(settings, {})).second) << FolderName(settings, {});
  }
  EXPECT_NE(FolderName(all, {1, {1}, {1}}), FolderName(all, {1, {2}, {1}}));
  EXPECT_THAT(FolderName(all, {}), ::testing::MatchesRegex("[-_.a-zA-Z0-9]{1,255}"));
}

}  // namespace

}  // namespace gradwire
