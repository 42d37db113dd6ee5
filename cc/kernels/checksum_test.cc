#include "cc/kernels/checksum.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace gradwire {
namespace {

TEST(Checksum, AgreesWithAbseilAtEveryLengthAndAlignment) {
  std::string bytes(1 << 20, '\0');
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i * i % 257);
  for (const size_t base : {0, 4080, 1'000'000}) {
    for (uint32_t extra = 0; extra < 50; ++extra) {
      const absl::string_view piece = absl::string_view(bytes).substr(extra % 9, base + extra);
      const absl::crc32c_t before{extra * 0x9E3779B9};
      EXPECT_EQ(ExtendChecksum(before, piece), absl::ExtendCrc32c(before, piece)) << piece.size();
    }
  }
}

}  // namespace
}  // namespace gradwire
