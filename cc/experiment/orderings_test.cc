// What the Artemis and MCM papers predict, on the convex test bed.

#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "cc/experiment/comparison.h"

namespace gradwire {
namespace {

// The parameter seeds the data, the batches and the codecs.
class OrderingsTest : public ::testing::TestWithParam<int> {
 protected:
  // Returns each method's samples.
  static std::map<std::string, std::vector<Sample>> Train(Settings settings,
                                                          std::vector<std::string> methods) {
    settings.methods = std::move(methods);
    settings.seed = GetParam();
    settings.seeds = 1;
    const std::vector<Outcome> outcomes =
        Compare(LoadProblem(FileSystem::Posix(), settings).value(), settings).value();
    std::map<std::string, std::vector<Sample>> samples;
    for (const Outcome& outcome : outcomes) {
      EXPECT_FALSE(outcome.curves[0].diverged_by) << outcome.name;
      samples[outcome.name] = outcome.curves[0].samples;
    }
    return samples;
  }

  static Settings UnlikeWithFullGradients(Loss loss) {
    Settings settings = Settings::For(loss);
    settings.split = Split::kUnlike;
    settings.training.rounds = 600;
    settings.training.full_gradient = settings.training.float64 = true;
    settings.training.step_rule = StepRule::kConstant;
    return settings;
  }
};

double Last(const std::vector<Sample>& samples) { return std::log10(samples.back().excess_loss); }

// The mean log10 excess loss over the later half of the samples. A method that stalls
// wanders around the optimum, and with two weights one sample can be close by chance.
double Plateau(const std::vector<Sample>& samples) {
  const auto later = absl::MakeSpan(samples).subspan(samples.size() / 2);
  double sum = 0;
  for (const Sample& sample : later) sum += std::log10(sample.excess_loss);
  return sum / static_cast<double>(later.size());
}

uint64_t Bytes(const std::vector<Sample>& samples) {
  return samples.back().bytes_up + samples.back().bytes_down;
}

TEST_P(OrderingsTest, OnlyAMemoryConvergesOnUnlikeWorkers) {
  for (const Loss loss : {Loss::kLeastSquares, Loss::kLogistic}) {
    SCOPED_TRACE(kLossNames[static_cast<size_t>(loss)]);
    const auto runs = Train(UnlikeWithFullGradients(loss), {"diana", "artemis", "qsgd", "biqsgd"});
    EXPECT_LT(Last(runs.at("diana")), -10);
    EXPECT_LT(Last(runs.at("artemis")), -10);
    EXPECT_GT(Plateau(runs.at("qsgd")), -4);
    EXPECT_GT(Plateau(runs.at("biqsgd")), -4);
  }
}

TEST_P(OrderingsTest, OneServerMemoryConvergesWithHalfTheWorkers) {
  Settings settings = UnlikeWithFullGradients(Loss::kLogistic);
  settings.method_defaults.participation = 0.5;
  const auto runs = Train(settings, {"diana", "artemis", "sgd"});
  EXPECT_LT(Last(runs.at("diana")), -10);
  EXPECT_LT(Last(runs.at("artemis")), -10);
  // With no memory, who sat out is noise enough to stall even exact gradients.
  EXPECT_GT(Plateau(runs.at("sgd")), -4);
}

// The test bed's step rule and rounds, with batches of 50. With 500 features and one
// level, its batches of 1 are too noisy for MCM to be stable; see docs/compare.md.
TEST_P(OrderingsTest, McmEndsNearDianaForATenthOfTheBytes) {
  Settings settings;
  settings.features = 500;
  settings.training.batch = 50;
  const auto runs = Train(settings, {"diana", "mcm"});
  const std::vector<Sample>& diana = runs.at("diana");
  EXPECT_LT(diana.back().excess_loss, diana.front().excess_loss / 10);
  EXPECT_NEAR(Last(runs.at("mcm")), Last(diana), 0.1);
  EXPECT_LT(10 * Bytes(runs.at("mcm")), Bytes(diana));
}

INSTANTIATE_TEST_SUITE_P(Seeds, OrderingsTest, ::testing::Values(1, 2, 3));

}  // namespace

}  // namespace gradwire
