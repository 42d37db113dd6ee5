// What the writers and readers of a checkpoint's files have in common.

#ifndef GRADWIRE_CC_CHECKPOINT_STREAMS_H_
#define GRADWIRE_CC_CHECKPOINT_STREAMS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/crc/crc32c.h"
#include "absl/status/statusor.h"
#include "cc/base/byte_stream.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/kernels/checksum.h"

namespace gradwire {

// These two take the checksum of all that passes through them.
struct SummingSink : ByteSink {
  explicit SummingSink(ByteSink& to) : sink(to) {}

  absl::Status Append(absl::string_view bytes) override {
    crc = ExtendChecksum(crc, bytes);
    return sink.Append(bytes);
  }

  ByteSink& sink;
  absl::crc32c_t crc{0};
};

struct SummingSource : ByteSource {
  explicit SummingSource(ByteSource& from) : source(from) {}

  absl::StatusOr<size_t> Read(char* buffer, size_t size) override {
    GRADWIRE_ASSIGN_OR_RETURN(size, source.Read(buffer, size));
    crc = ExtendChecksum(crc, {buffer, size});
    used = true;
    return size;
  }

  std::optional<uint64_t> Remaining() const override { return source.Remaining(); }

  ByteSource& source;
  bool used = false;
  absl::crc32c_t crc{0};
};

// Gives a file a second name or, where the file system cannot, makes a durable copy.
absl::Status LinkOrCopy(FileSystem& files, const std::string& from, const std::string& to);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_STREAMS_H_
