#ifndef GRADWIRE_CC_TENSOR_TENSOR_FILE_H_
#define GRADWIRE_CC_TENSOR_TENSOR_FILE_H_

// Tensor files: named tensors of any size, with every byte under a checksum.
// proto/tensor.proto has the layout. Each function needs a few MiB beyond the
// tensors themselves, and passes on the errors of its sink or source.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/byte_stream.h"
#include "cc/tensor/frames.h"
#include "cc/tensor/read_limits.h"
#include "cc/tensor/tensor_info.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// The tensors may have any strides and devices, and must not change meanwhile.
// Contiguous CPU tensors use the calling thread alone. Returns InvalidArgument,
// before it writes anything, for a tensor or name that cannot be stored.
absl::Status WriteTensorFile(const TensorMap& tensors, ByteSink& sink);

// Writes the same kind of file a tensor at a time, for tensors that are never in memory together.
// The sink must outlive it. Not safe for concurrent use.
class TensorFileWriter {
 public:
  explicit TensorFileWriter(ByteSink& sink) : frames_(sink) {}

  // No name may come twice. Throws what ATen throws.
  absl::Status Add(const std::string& name, const at::Tensor& tensor);

  // Must follow the last Add.
  absl::Status Finish();

 private:
  FrameWriter frames_;
  uint64_t count_ = 0;
};

// Reads `source` to its end, into new contiguous CPU tensors. Returns DataLoss
// for damage or truncation, InvalidArgument for what is not a valid tensor file,
// Unimplemented for a newer version, and ResourceExhausted beyond a limit.
absl::StatusOr<TensorMap> ReadTensorFile(ByteSource& source, const ReadLimits& limits = {});

// Checks all that ReadTensorFile does but keeps no data. Lists the tensors in the
// file's order.
absl::StatusOr<std::vector<TensorInfo>> ScanTensorFile(ByteSource& source,
                                                       const ReadLimits& limits = {});

// Whether a file that begins so claims to be a tensor file. Needs 8 bytes.
bool IsTensorFile(absl::string_view first_bytes);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_TENSOR_FILE_H_
