#include "cc/accounting/renyi.h"

#include <gtest/gtest.h>

#include <cmath>

namespace gradwire {
namespace {

using Extended = long double;  // NOLINT(google-runtime-float)

// The divergence from its definition, by the trapezoid rule in extended precision.
double Integrated(Extended order, Extended chance, Extended sigma) {
  const Extended step = sigma / 32;
  const int last = static_cast<int>((order + 12 * sigma) / step);
  Extended excess = 0;
  for (int i = -12 * 32; i <= last; ++i) {
    const Extended z = i * step;
    const Extended change = chance * std::expm1((2 * z - 1) / (2 * sigma * sigma));
    excess += std::exp(-z * z / (2 * sigma * sigma)) * std::expm1(order * std::log1p(change));
  }
  return static_cast<double>(std::log1p(excess * step / (sigma * std::sqrt(2 * M_PI))) /
                             (order - 1));
}

TEST(RenyiTest, IsTheIntegralAtWholeOrdersAndNeverLessAtOthers) {
  for (const double chance : {1e-6, 1e-3, 0.1, 0.5, 0.9}) {
    for (const double sigma : {0.3, 1.0, 5.0, 100.0}) {
      SCOPED_TRACE(::testing::Message() << chance << " " << sigma);
      for (const double order : {2, 3, 20}) {
        const double exact = Integrated(order, chance, sigma);
        EXPECT_NEAR(RenyiDivergence(order, chance, sigma), exact, 1e-8 * exact) << order;
      }
      for (const double order : {1.1, 1.9, 2.5, 10.9}) {
        const double exact = Integrated(order, chance, sigma);
        EXPECT_GE(RenyiDivergence(order, chance, sigma), exact * (1 - 1e-10)) << order;
      }
    }
  }
}

}  // namespace
}  // namespace gradwire
