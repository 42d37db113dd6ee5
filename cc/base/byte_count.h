#ifndef GRADWIRE_CC_BASE_BYTE_COUNT_H_
#define GRADWIRE_CC_BASE_BYTE_COUNT_H_

#include <string>

#include "absl/strings/str_format.h"

namespace gradwire {

// Returns a size with three digits and a decimal unit, as in "3.42 MB".
inline std::string FormatBytes(double bytes) {
  for (const char* unit : {"B", "kB", "MB", "GB"}) {
    if (bytes < 999.5) return absl::StrFormat("%.3g %s", bytes, unit);
    bytes /= 1000;
  }
  return absl::StrFormat("%.4g TB", bytes);
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_BYTE_COUNT_H_
