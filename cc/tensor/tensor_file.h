#ifndef GRADWIRE_CC_TENSOR_TENSOR_FILE_H_
#define GRADWIRE_CC_TENSOR_TENSOR_FILE_H_

// Tensor files: named tensors of any size, with every byte under a checksum.
// proto/tensor.proto has the layout. Each function needs a few MiB beyond the
// tensors themselves, and passes on the errors of its sink or source.

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/byte_stream.h"
#include "cc/tensor/read_limits.h"
#include "cc/tensor/tensor_info.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// The tensors may have any strides and devices, and must not change meanwhile.
// Contiguous CPU tensors use the calling thread alone. Returns InvalidArgument,
// before it writes anything, for a tensor or name that cannot be stored.
absl::Status WriteTensorFile(const TensorMap& tensors, ByteSink& sink);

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
