#ifndef GRADWIRE_CC_TESTING_CARD_H_
#define GRADWIRE_CC_TESTING_CARD_H_

#include <c10/core/Device.h>

namespace gradwire::testing {

// Returns a simulated device or, if GRADWIRE_TEST_DEVICE is "cuda", a real card. On a machine with
// fewer, the count starts again. Call it first before any thread runs.
c10::Device Card(int index = 0);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_CARD_H_
