#ifndef GRADWIRE_CC_SIM_DICE_H_
#define GRADWIRE_CC_SIM_DICE_H_

#include <cstdint>
#include <initializer_list>

#include "absl/time/time.h"

namespace gradwire::sim {

// Random choices that follow from a seed alone, with any compiler and library (SplitMix64).
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }

  // Both ends are included.
  int Between(int least, int most) { return least + static_cast<int>(Next() % (most - least + 1)); }
  bool Chance(double probability) { return Fraction() < probability; }
  absl::Duration UpTo(absl::Duration longest) {
    return absl::Nanoseconds(
        static_cast<int64_t>(Fraction() * static_cast<double>(absl::ToInt64Nanoseconds(longest))));
  }

  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Next() % choices.size()];
  }

 private:
  double Fraction() { return static_cast<double>(Next() >> 11) * 0x1p-53; }

  uint64_t state_;
};

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_DICE_H_
