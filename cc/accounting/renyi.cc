#include "cc/accounting/renyi.h"

#include <algorithm>
#include <cmath>
#include <limits>

// With sampling chance q and noise sigma, the divergence is log(A) / (order - 1). The
// moment A is the mean of (1 - q + q exp((2 z - 1) / (2 sigma^2)))^order over
// z ~ N(0, sigma^2). It can overflow a double, so all sums are of logarithms.

namespace gradwire {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Returns log(exp(a) + exp(b)).
double LogSum(double a, double b) {
  const double larger = std::max(a, b);
  return std::isinf(larger) ? larger : larger + std::log1p(std::exp(-std::abs(a - b)));
}

// Returns the logarithm of the chance that a standard normal exceeds `x`.
double LogNormalTail(double x) {
  if (x < 0) return std::log1p(-std::erfc(-x * M_SQRT1_2) / 2);
  if (x < 35) return std::log(std::erfc(x * M_SQRT1_2) / 2);
  // Here erfc would soon underflow, and the asymptotic series has twelve digits.
  const double u = 1 / (x * x);
  const double series = 1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u)));
  return -x * x / 2 + std::log(series / (x * std::sqrt(2 * M_PI)));
}

// The binomial theorem gives a finite sum. This adds up A - 1, whose terms are all
// positive, so that no digits are lost when A is close to 1.
double LogMomentOfWholeOrder(int order, double q, double sigma) {
  const double log_in = std::log(q);
  const double log_out = std::log1p(-q);
  double log_choices = std::log(order);
  double log_excess = -kInfinity;
  for (int k = 2; k <= order; ++k) {
    log_choices += std::log((order - k + 1.0) / k);
    const double exponent = k * (k - 1.0) / (2 * sigma * sigma);
    const double log_growth = exponent + std::log(-std::expm1(-exponent));
    log_excess = LogSum(log_excess, log_choices + k * log_in + (order - k) * log_out + log_growth);
  }
  return LogSum(0, log_excess);
}

// The integral is split where the two summands are equal, and each side has a binomial
// series. Past the order, the terms shrink and alternate in sign, so the sum of their
// magnitudes bounds A from above wherever it stops.
//
// Adding magnitudes, and giving up on a slow series, both loosen the bound. Google's
// dp-accounting does the same, so anyone can check a reported epsilon against it.
double LogMomentOfFractionalOrder(double order, double q, double sigma) {
  constexpr int kMostTerms = 1000;
  constexpr double kLogNegligible = -30;
  const double log_in = std::log(q);
  const double log_out = std::log1p(-q);
  const double split = sigma * sigma * (log_out - log_in) + 0.5;
  const auto log_weight = [&](double power) {
    return power * log_in + (order - power) * log_out + power * (power - 1) / (2 * sigma * sigma);
  };
  double log_choices = 0;
  double log_moment = -kInfinity;
  for (int k = 0; k < kMostTerms; ++k) {
    const double rest = order - k;
    const double below = log_choices + log_weight(k) + LogNormalTail((k - split) / sigma);
    const double above = log_choices + log_weight(rest) + LogNormalTail((split - rest) / sigma);
    log_moment = LogSum(log_moment, LogSum(below, above));
    if (k > order && std::max(below, above) < log_moment + kLogNegligible) {
      // The first terms, of about order * q, cancel. This covers their rounding.
      return log_moment + 1e-15 * order * q * (1 - log_in);
    }
    log_choices += std::log(std::abs(rest) / (k + 1));
  }
  return kInfinity;
}

}  // namespace

double RenyiDivergence(double order, double chance, double noise_multiplier) {
  // These limits keep every square finite, and each can only raise the result.
  if (noise_multiplier < 1e-50) return kInfinity;
  const double sigma = std::min(noise_multiplier, 1e50);
  const double q = std::max(chance, 1e-50);

  if (q == 1) return order / (2 * sigma * sigma);
  const double log_moment = order == std::floor(order)
                                ? LogMomentOfWholeOrder(static_cast<int>(order), q, sigma)
                                : LogMomentOfFractionalOrder(order, q, sigma);
  return log_moment > 0 ? log_moment / (order - 1) : kInfinity;
}

}  // namespace gradwire
