#ifndef GRADWIRE_CC_BASE_BYTE_STREAM_H_
#define GRADWIRE_CC_BASE_BYTE_STREAM_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gradwire {

// Where bytes are written, in order. Not safe for concurrent use.
class ByteSink {
 public:
  virtual ~ByteSink() = default;
  virtual absl::Status Append(absl::string_view bytes) = 0;
};

// Where bytes are read from, in order. Not safe for concurrent use.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Fills `buffer`, and returns how many bytes it read: fewer than `size` only at
  // the end.
  virtual absl::StatusOr<size_t> Read(char* buffer, size_t size) = 0;

  // How many bytes are left, if that is known.
  virtual std::optional<uint64_t> Remaining() const = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_BYTE_STREAM_H_
