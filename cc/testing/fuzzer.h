#ifndef GRADWIRE_CC_TESTING_FUZZER_H_
#define GRADWIRE_CC_TESTING_FUZZER_H_

#include "absl/strings/string_view.h"

namespace gradwire::testing {

// Each gradwire_fuzzer defines this. It hands `input` to a parser, and states with
// Require what must hold for any input at all.
void FuzzOneInput(absl::string_view input);

// Reports that `property` does not hold, unless `holds`. Under libFuzzer that ends
// the run, and in a test it fails the test.
void Require(bool holds, absl::string_view property);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FUZZER_H_
