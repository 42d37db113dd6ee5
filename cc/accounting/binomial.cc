// ChanceOfFewer of accountant.h.

#include <cmath>
#include <cstdint>

#include "cc/accounting/accountant.h"

namespace gradwire {
namespace {

// Returns log(n!) less its Stirling approximation, for a whole n >= 1.
double StirlingError(double n) {
  if (n < 20) {
    return std::log(std::tgamma(n + 1) / std::sqrt(2 * M_PI * n)) - n * (std::log(n) - 1);
  }
  const double u = 1 / (n * n);
  return (1.0 / 12 - u * (1.0 / 360 - u * (1.0 / 1260 - u / 1680))) / n;
}

// Returns x log(x / mean) - excess, where `excess` is x - mean.
double Deviance(double x, double mean, double excess) {
  return x * (x < mean / 2 ? std::log(x / mean) : std::log1p(excess / mean)) - excess;
}

// Returns the logarithm of the chance of exactly k successes in n trials. This is Loader's
// saddle-point form (2000), in which the huge logarithms of factorials never meet.
double LogChanceOfExactly(double n, double p, double k) {
  if (k == 0) return n * std::log1p(-p);
  if (k == n) return n * std::log(p);
  const double excess = std::fma(-n, p, k);
  return StirlingError(n) - StirlingError(k) - StirlingError(n - k) - Deviance(k, n * p, excess) -
         Deviance(n - k, n * (1 - p), -excess) + std::log(n / (2 * M_PI * k * (n - k))) / 2;
}

// Returns the chance of `first` successes or any number beyond it, upwards or downwards.
// The terms must shrink in that direction.
double Tail(int64_t trials, double chance, int64_t first, bool upwards) {
  const double odds = upwards ? chance / (1 - chance) : (1 - chance) / chance;
  const int64_t steps = upwards ? trials - first : first;
  double term = 1;
  double sum = 1;
  for (int64_t left = steps; left > 0 && term > 1e-18 * sum; --left) {
    term *= odds * static_cast<double>(left) / static_cast<double>(trials - left + 1);
    sum += term;
  }
  return std::exp(std::log(sum) + LogChanceOfExactly(static_cast<double>(trials), chance,
                                                     static_cast<double>(first)));
}

}  // namespace

double ChanceOfFewer(int64_t trials, double chance, int64_t count) {
  if (count <= 0) return 0;
  if (count > trials || std::isnan(chance) || chance <= 0) return 1;
  if (chance >= 1) return 0;
  if (static_cast<double>(count) <= (static_cast<double>(trials) + 1) * chance) {
    return Tail(trials, chance, count - 1, /*upwards=*/false);
  }
  return 1 - Tail(trials, chance, count, /*upwards=*/true);
}

}  // namespace gradwire
