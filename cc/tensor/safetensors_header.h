#ifndef GRADWIRE_CC_TENSOR_SAFETENSORS_HEADER_H_
#define GRADWIRE_CC_TENSOR_SAFETENSORS_HEADER_H_

// The JSON header of a safetensors file.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/byte_stream.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {

// One tensor that a header lists.
struct SafetensorsEntry {
  std::string name;
  TensorLayout layout;
};

// Returns the header for data in this order, padded to a multiple of 8 bytes.
absl::StatusOr<std::string> FormatSafetensorsHeader(const std::vector<SafetensorsEntry>& entries);

// Writes that header after its size, which is all that comes before the data.
absl::Status WriteSafetensorsHeader(const std::vector<SafetensorsEntry>& entries, ByteSink& sink);

// Returns the entries in the order of their data. Returns InvalidArgument unless
// each has the bytes that its shape calls for, with no gap or overlap between them.
absl::StatusOr<std::vector<SafetensorsEntry>> ParseSafetensorsHeader(absl::string_view json);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_SAFETENSORS_HEADER_H_
