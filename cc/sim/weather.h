#ifndef GRADWIRE_CC_SIM_WEATHER_H_
#define GRADWIRE_CC_SIM_WEATHER_H_

#include "absl/time/time.h"

namespace gradwire::sim {

// What a network does to calls between live processes whose link is whole.
struct Weather {
  // A message takes up to this long.
  absl::Duration latency = absl::Milliseconds(1);
  // The chance that a call fails. Its request is then lost, cut short or late, or its reply lost.
  double loss = 0;
  // The chance that a request arrives again, late.
  double repeat = 0;
  // The chance that a message is late, though nothing fails.
  double delay = 0;
  // A message that is late takes up to this long.
  absl::Duration lateness;
};

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_WEATHER_H_
