#include <cstddef>
#include <cstring>
#include <string>

#include "absl/crc/crc32c.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/checkpoint/manifest.h"
#include "cc/testing/fuzzer.h"
#include "proto/checkpoint.pb.h"

namespace gradwire::testing {
namespace {

// Corrects the checksum, so that an edit reaches the parser behind it.
std::string WithChecksum(std::string file) {
  constexpr size_t kChecksumAt = 8;
  constexpr size_t kCheckedFrom = 12;
  if (file.size() < kCheckedFrom) return file;
  const absl::crc32c_t crc = absl::ComputeCrc32c(absl::string_view(file).substr(kCheckedFrom));
  std::memcpy(&file[kChecksumAt], &crc, sizeof(crc));
  return file;
}

}  // namespace

void FuzzOneInput(absl::string_view input) {
  for (const std::string& file : {std::string(input), WithChecksum(std::string(input))}) {
    const absl::StatusOr<proto::Manifest> manifest = DecodeManifest(file);
    if (!manifest.ok()) {
      Require(!manifest.status().message().empty(), "an error has a message");
      continue;
    }
    for (const proto::Manifest::Part& part : manifest->parts()) {
      Require(part.name().find_first_of("/.") == std::string::npos, "a part stays in its folder");
    }
    const absl::StatusOr<std::string> again = EncodeManifest(*manifest);
    Require(again.ok() && DecodeManifest(*again).ok(),
            "what was read can be written and read again");
  }
}

}  // namespace gradwire::testing
