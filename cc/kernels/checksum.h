#ifndef GRADWIRE_CC_KERNELS_CHECKSUM_H_
#define GRADWIRE_CC_KERNELS_CHECKSUM_H_

#include "absl/crc/crc32c.h"
#include "absl/strings/string_view.h"

namespace gradwire {

// The same as absl::ExtendCrc32c, on the processor's CRC instruction where it has
// one. Abseil chooses at compile time, and conda's build of it uses tables.
absl::crc32c_t ExtendChecksum(absl::crc32c_t crc, absl::string_view bytes);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_CHECKSUM_H_
