// Joins a fuzzer to libFuzzer.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "cc/testing/fuzzer.h"

void gradwire::testing::Require(bool holds, absl::string_view property) {
  if (holds) return;
  std::cerr << "This does not hold: " << property << '\n';
  std::abort();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gradwire::testing::FuzzOneInput({reinterpret_cast<const char*>(data), size});
  return 0;
}
