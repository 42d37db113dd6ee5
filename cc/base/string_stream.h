#ifndef GRADWIRE_CC_BASE_STRING_STREAM_H_
#define GRADWIRE_CC_BASE_STRING_STREAM_H_

#include <string>

#include "absl/strings/string_view.h"
#include "cc/base/byte_stream.h"

namespace gradwire {

// Gathers bytes in memory.
class StringSink : public ByteSink {
 public:
  absl::Status Append(absl::string_view bytes) override {
    bytes_.append(bytes.data(), bytes.size());
    return absl::OkStatus();
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Reads bytes in memory, which must outlive it.
class StringSource : public ByteSource {
 public:
  explicit StringSource(absl::string_view bytes) : bytes_(bytes) {}

  absl::StatusOr<size_t> Read(char* buffer, size_t size) override {
    size = bytes_.copy(buffer, size);
    bytes_.remove_prefix(size);
    return size;
  }

  std::optional<uint64_t> Remaining() const override { return bytes_.size(); }

 private:
  absl::string_view bytes_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_STRING_STREAM_H_
