#include "cc/accounting/accountant.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "cc/accounting/renyi.h"
#include "cc/base/errors.h"

namespace gradwire {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The number of rounds for each pair of chance and noise multiplier.
using History = std::map<std::pair<double, double>, double>;

// Divergences of one order add up over rounds. The factor covers rounding.
double DivergenceOf(const History& history, double order) {
  double sum = 0;
  for (const auto& [kind, count] : history) {
    sum += count * RenyiDivergence(order, kind.first, kind.second);
    if (std::isinf(sum)) break;
  }
  return sum * (1 + 1e-10);
}

// The conversion is Proposition 12 of Canonne, Kamath and Steinke (2020).
double EpsilonAt(double order, double divergence, double delta) {
  // By the Bretagnolle-Huber inequality, delta alone then covers the total variation.
  if (-std::expm1(-divergence) < delta * delta) return 0;
  const double cost = std::log1p(-1 / order) - (std::log(delta) + std::log(order)) / (order - 1);
  return std::max(0.0, divergence + cost);
}

// Tries the orders 1.1 to 10.9 by tenths, 11 to 63, and the powers of two up to 1024.
double LeastEpsilon(const History& history, double delta) {
  double least = kInfinity;
  std::map<int, double> divergences = {{1, 0}};
  for (int order = 2; order <= 1024; order = order < 63 ? order + 1 : std::max(128, 2 * order)) {
    divergences[order] = DivergenceOf(history, order);
    least = std::min(least, EpsilonAt(order, divergences[order], delta));
  }
  for (int tenths = 11; tenths < 110; ++tenths) {
    const double order = tenths / 10.0;
    // Divergence grows with the order, so the whole order below rules out most of these.
    if (tenths % 10 == 0 || EpsilonAt(order, divergences[tenths / 10], delta) >= least) continue;
    least = std::min(least, EpsilonAt(order, DivergenceOf(history, order), delta));
  }
  return least;
}

}  // namespace

double EpsilonOf(absl::Span<const NoisyRounds> spent, double delta) {
  History history;
  for (const auto& [chance, noise_multiplier, count] : spent) {
    if (count == 0 || chance == 0) continue;
    const bool is_valid = count > 0 && chance > 0 && chance <= 1 && noise_multiplier > 0;
    if (!is_valid) return kInfinity;
    history[{chance, noise_multiplier}] += static_cast<double>(count);
  }
  if (history.empty()) return 0;
  return delta > 0 && delta < 1 ? LeastEpsilon(history, delta) : kInfinity;
}

absl::StatusOr<double> NoiseMultiplierFor(double epsilon, double delta, double chance,
                                          int64_t rounds) {
  constexpr double kMostNoise = 1e6;
  if (!std::isfinite(epsilon) || epsilon <= 0) {
    return Invalid("epsilon must be positive and finite, and is ", epsilon);
  }
  if (std::isnan(delta) || delta <= 0 || delta >= 1) {
    return Invalid("delta must be above 0 and below 1, and is ", delta);
  }
  if (std::isnan(chance) || chance <= 0 || chance > 1) {
    return Invalid("a client's chance to be in a round must be above 0 and at most 1, and is ",
                   chance);
  }
  if (rounds < 1) return Invalid("the number of rounds must be at least 1, and is ", rounds);

  const auto spent_with = [&](double noise_multiplier) {
    return EpsilonOf({{chance, noise_multiplier, rounds}}, delta);
  };
  if (const double least = spent_with(kMostNoise); least > epsilon) {
    return Invalid("epsilon ", epsilon, " is out of reach with delta ", delta, " over ", rounds,
                   " rounds: even a noise multiplier of a million spends ", least,
                   ". Raise epsilon or delta, or run fewer rounds");
  }
  double enough = kMostNoise;
  double too_little = 1e-60;
  while (enough > too_little * 1.0005) {
    const double middle = std::sqrt(enough * too_little);
    (spent_with(middle) <= epsilon ? enough : too_little) = middle;
  }
  return enough;
}

}  // namespace gradwire
