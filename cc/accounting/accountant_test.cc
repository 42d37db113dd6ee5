#include "cc/accounting/accountant.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using testing::IsInvalid;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

TEST(EpsilonOfTest, GivesTensorFlowPrivacysValues) {
  EXPECT_NEAR(EpsilonOf({{0.0025, 1.3, 6000}}, 1e-5), 0.72422340, 1e-6);
  // This value is from the exact divergence at a fractional order, which we bound from above.
  const double epsilon = EpsilonOf({{0.01, 0.7, 120}}, 1e-5);
  EXPECT_GE(epsilon, 3.2391922);
  EXPECT_NEAR(epsilon, 3.2391922, 1e-4);
}

TEST(EpsilonOfTest, AgreesWithDpAccounting) {
  std::ifstream table("cc/accounting/epsilons.txt");
  int rows = 0;
  for (std::string line; std::getline(table, line);) {
    if (line[0] == '#') continue;
    std::istringstream words(line);
    double epsilon = 0;
    double delta = 0;
    words >> epsilon >> delta;
    std::vector<NoisyRounds> spent;
    for (NoisyRounds next{}; words >> next.chance >> next.noise_multiplier >> next.count;) {
      spent.push_back(next);
    }
    EXPECT_NEAR(EpsilonOf(spent, delta), epsilon, 1e-6 * epsilon) << line;
    ++rows;
  }
  EXPECT_GT(rows, 300);
}

TEST(EpsilonOfTest, IsZeroWhenNothingWasSpent) {
  EXPECT_EQ(EpsilonOf({}, 1e-5), 0);
  EXPECT_EQ(EpsilonOf({{0.5, 0, 0}, {0, 1, 10}}, 1e-5), 0);
}

TEST(EpsilonOfTest, DoesNotDependOnHowRoundsAreGrouped) {
  const std::vector<NoisyRounds> singly(1000, {0.1, 2, 1});
  EXPECT_EQ(EpsilonOf(singly, 1e-6), EpsilonOf({{0.1, 2, 1000}}, 1e-6));
}

TEST(EpsilonOfTest, PromisesNothingWithoutNoiseOrForArgumentsOutOfRange) {
  const std::vector<NoisyRounds> wrong = {{0.1, 0, 1}, {0.1, -1, 1}, {0.1, kNan, 1}, {-0.1, 1, 1},
                                          {1.1, 1, 1}, {kNan, 1, 1}, {0.1, 1, -1}};
  for (const NoisyRounds& rounds : wrong) EXPECT_EQ(EpsilonOf({rounds}, 1e-5), kInfinity);
  for (const double delta : {0.0, -1.0, 1.0, kNan}) {
    EXPECT_EQ(EpsilonOf({{0.1, 1, 1}}, delta), kInfinity);
  }
}

TEST(EpsilonOfTest, IsNeverLessForMoreRoundsEvenAtExtremes) {
  for (const double chance : {5e-324, 1e-20, 0.5, 1 - 1e-16, 1.0}) {
    for (const double noise : {5e-324, 1e-40, 1e-3, 1e9, 1e300, kInfinity}) {
      for (const double delta : {5e-324, 1e-9, 0.999}) {
        const double once = EpsilonOf({{chance, noise, 1}}, delta);
        EXPECT_GE(once, 0) << chance << " " << noise << " " << delta;
        EXPECT_GE(EpsilonOf({{chance, noise, std::numeric_limits<int64_t>::max()}}, delta), once);
      }
    }
  }
}

TEST(NoiseMultiplierForTest, FindsTheLeastThatIsEnough) {
  for (const double epsilon : {0.05, 1.0, 8.0, 1000.0}) {
    for (const double chance : {1e-5, 0.02, 0.5, 1.0}) {
      for (const int64_t rounds : {1, 3000}) {
        const absl::StatusOr<double> noise = NoiseMultiplierFor(epsilon, 1e-7, chance, rounds);
        ASSERT_OK(noise);
        EXPECT_LE(EpsilonOf({{chance, *noise, rounds}}, 1e-7), epsilon);
        EXPECT_GT(EpsilonOf({{chance, *noise * 0.999, rounds}}, 1e-7), epsilon);
      }
    }
  }
}

TEST(NoiseMultiplierForTest, NamesTheCauseOfAFailure) {
  EXPECT_THAT(NoiseMultiplierFor(0.001, 1e-9, 0.1, 100), IsInvalid("0.001 is out of reach"));
  for (const double wrong : {0.0, -1.0, kInfinity, kNan}) {
    EXPECT_THAT(NoiseMultiplierFor(wrong, 1e-5, 0.1, 10), IsInvalid("epsilon must"));
    EXPECT_THAT(NoiseMultiplierFor(1, wrong, 0.1, 10), IsInvalid("delta must"));
    EXPECT_THAT(NoiseMultiplierFor(1, 1e-5, wrong, 10), IsInvalid("chance"));
  }
  EXPECT_THAT(NoiseMultiplierFor(1, 1e-5, 0.1, 0), IsInvalid("number of rounds"));
}

using Extended = long double;  // NOLINT(google-runtime-float)

// Adds up every term from zero successes, in extended precision.
double SumOfTerms(int64_t trials, Extended chance, int64_t count) {
  Extended log_term = static_cast<Extended>(trials) * std::log1p(-chance);
  Extended sum = 0;
  for (int64_t k = 0; k < count; ++k) {
    sum += std::exp(log_term);
    log_term += std::log(static_cast<Extended>(trials - k) / static_cast<Extended>(k + 1) * chance /
                         (1 - chance));
  }
  return static_cast<double>(sum);
}

TEST(ChanceOfFewerTest, MatchesThePlainSumForEveryCount) {
  for (const int64_t trials : {1, 2, 19, 20, 21, 100}) {
    for (const double chance : {1e-300, 1e-9, 0.1, 0.5, 0.99}) {
      for (int64_t count = 1; count <= trials; ++count) {
        const double sum = SumOfTerms(trials, chance, count);
        EXPECT_NEAR(ChanceOfFewer(trials, chance, count), sum, 1e-11 * sum)
            << trials << " " << chance << " " << count;
      }
    }
  }
}

TEST(ChanceOfFewerTest, KeepsItsDigitsFarIntoTheTailOfManyTrials) {
  constexpr int64_t kTrials = int64_t{1} << 40;
  for (const int64_t count : {1, 1000, 1000000}) {
    for (const double deviations : {-0.9, 0.0, 5.0, 35.0}) {
      const double mean = static_cast<double>(count) + deviations * std::sqrt(count);
      const double sum = SumOfTerms(kTrials, mean / kTrials, count);
      EXPECT_GT(sum, 0);
      EXPECT_NEAR(ChanceOfFewer(kTrials, mean / kTrials, count), sum, 1e-9 * sum)
          << count << " " << deviations;
    }
  }
  EXPECT_EQ(ChanceOfFewer(kTrials, 0.5, 1000000), 0);
}

TEST(ChanceOfFewerTest, KnowsWhatIsCertain) {
  EXPECT_EQ(ChanceOfFewer(10, 0.5, 0), 0);
  EXPECT_EQ(ChanceOfFewer(10, 0.5, 11), 1);
  EXPECT_EQ(ChanceOfFewer(0, 0.5, 1), 1);
  EXPECT_EQ(ChanceOfFewer(10, 0, 1), 1);
  EXPECT_EQ(ChanceOfFewer(10, kNan, 1), 1);
  EXPECT_EQ(ChanceOfFewer(10, 1, 10), 0);
  EXPECT_EQ(ChanceOfFewer(10, 1, 11), 1);
}

}  // namespace
}  // namespace gradwire
