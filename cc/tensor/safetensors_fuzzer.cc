#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

#include "cc/testing/file_format.h"
#include "cc/testing/fuzzer.h"

namespace gradwire::testing {
namespace {

// Corrects the header's length, so that an edit which changes it reaches the parser.
std::string WithHeaderLength(std::string file) {
  const size_t last = file.find("}}", 8);
  if (last == std::string::npos) return file;
  const uint64_t length = std::min(file.find_first_not_of(' ', last + 2), file.size()) - 8;
  std::memcpy(file.data(), &length, 8);
  return file;
}

}  // namespace

void FuzzOneInput(absl::string_view input) {
  for (const std::string& file : {std::string(input), WithHeaderLength(std::string(input))}) {
    const std::string broken = FileFormat::Safetensors().BrokenProperty(file);
    Require(broken.empty(), broken);
  }
}

}  // namespace gradwire::testing
