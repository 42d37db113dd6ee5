#ifndef GRADWIRE_CC_TENSOR_FRAMES_H_
#define GRADWIRE_CC_TENSOR_FRAMES_H_

// The outer layer of a tensor file: its preamble, and frames under a running
// checksum. proto/tensor.proto has the layout.

#include <cstdint>
#include <initializer_list>
#include <string>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/byte_stream.h"

namespace gradwire {

inline constexpr absl::string_view kTensorFileMagic = "\x89GWT\r\n\x1A\n";
inline constexpr uint32_t kTensorFileVersion = 1;

// Writes the preamble and then frames, gathering small ones into one Append. The sink must outlive
// it, and its errors pass through. Not safe for concurrent use.
class FrameWriter {
 public:
  explicit FrameWriter(ByteSink& sink, uint32_t version = kTensorFileVersion);

  // Writes one frame, whose payload is the joined `parts`.
  absl::Status Write(std::initializer_list<absl::string_view> parts);

  // Must follow the last frame.
  absl::Status Flush();

 private:
  void Buffer(absl::string_view bytes);
  void BufferChecksum();

  ByteSink& sink_;
  std::string pending_;
  absl::crc32c_t crc_{0};
};

// Reads what FrameWriter wrote. Returns DataLoss, with the position, for damage. The source
// must outlive it. Not safe for concurrent use.
class FrameReader {
 public:
  explicit FrameReader(ByteSource& source) : source_(source) {}

  // Call it first. Returns InvalidArgument for another kind of file, and
  // Unimplemented for a newer version.
  absl::Status ReadPreamble();

  // Returns a verified payload, which lasts until the next call.
  absl::StatusOr<absl::string_view> Read();

  absl::Status ExpectEnd();

 private:
  absl::StatusOr<absl::string_view> Take(size_t size, std::string& buffer);
  absl::StatusOr<uint32_t> TakeWord();
  absl::Status VerifyChecksum();

  ByteSource& source_;
  std::string payload_;
  uint64_t position_ = 0;
  absl::crc32c_t crc_{0};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_FRAMES_H_
