#include <cstdint>
#include <cstring>
#include <string>

#include "absl/crc/crc32c.h"
#include "cc/testing/file_format.h"
#include "cc/testing/fuzzer.h"

namespace gradwire::testing {
namespace {

// Corrects the checksums, as a liar would, so that the input gets past them.
std::string WithChecksums(std::string file) {
  absl::crc32c_t crc{0};
  size_t begin = 0;
  size_t size = 12;  // The magic and the version.
  while (begin + size + 4 <= file.size()) {
    crc = absl::ExtendCrc32c(crc, absl::string_view(file).substr(begin, size));
    std::memcpy(&file[begin + size], &crc, 4);
    begin += size + 4;
    uint32_t length = 0;
    file.copy(reinterpret_cast<char*>(&length), 4, begin);
    size = size_t{4} + length;
  }
  return file;
}

}  // namespace

void FuzzOneInput(absl::string_view input) {
  for (const std::string& file : {std::string(input), WithChecksums(std::string(input))}) {
    const std::string broken = FileFormat::TensorFile().BrokenProperty(file);
    Require(broken.empty(), broken);
  }
}

}  // namespace gradwire::testing
