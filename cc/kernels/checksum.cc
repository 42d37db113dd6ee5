#include "cc/kernels/checksum.h"

#include <nmmintrin.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace gradwire {
namespace {

// Below this, joining the lanes would cost more than they save.
constexpr size_t kMinBytes = 4096;

uint64_t Load(const char* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// The instruction takes three cycles and can start on each, so this runs three lanes
// side by side. The size must be a multiple of 24.
__attribute__((target("sse4.2"))) absl::crc32c_t ExtendByLanes(absl::crc32c_t crc,
                                                               absl::string_view bytes) {
  const size_t lane = bytes.size() / 3;
  uint64_t first = ~static_cast<uint32_t>(crc);
  uint64_t second = UINT32_MAX;
  uint64_t third = UINT32_MAX;
  for (size_t i = 0; i < lane; i += sizeof(uint64_t)) {
    first = _mm_crc32_u64(first, Load(&bytes[i]));
    second = _mm_crc32_u64(second, Load(&bytes[lane + i]));
    third = _mm_crc32_u64(third, Load(&bytes[2 * lane + i]));
  }
  const auto finish = [](uint64_t state) { return absl::crc32c_t{~static_cast<uint32_t>(state)}; };
  return absl::ConcatCrc32c(absl::ConcatCrc32c(finish(first), finish(second), lane), finish(third),
                            lane);
}

__attribute__((target("sse4.2"))) absl::crc32c_t ExtendByWords(absl::crc32c_t crc,
                                                               absl::string_view bytes) {
  uint64_t state = ~static_cast<uint32_t>(crc);
  for (; bytes.size() >= sizeof(uint64_t); bytes.remove_prefix(sizeof(uint64_t))) {
    state = _mm_crc32_u64(state, Load(&bytes.front()));
  }
  for (const char byte : bytes) state = _mm_crc32_u8(state, byte);
  return absl::crc32c_t{~static_cast<uint32_t>(state)};
}

}  // namespace

absl::crc32c_t ExtendChecksum(absl::crc32c_t crc, absl::string_view bytes) {
  if (!__builtin_cpu_supports("sse4.2")) return absl::ExtendCrc32c(crc, bytes);
  if (bytes.size() >= kMinBytes) {
    const size_t most = bytes.size() - bytes.size() % (3 * sizeof(uint64_t));
    crc = ExtendByLanes(crc, bytes.substr(0, most));
    bytes.remove_prefix(most);
  }
  return ExtendByWords(crc, bytes);
}

}  // namespace gradwire
