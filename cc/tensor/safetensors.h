#ifndef GRADWIRE_CC_TENSOR_SAFETENSORS_H_
#define GRADWIRE_CC_TENSOR_SAFETENSORS_H_

// Safetensors files, as PyTorch and Hugging Face use them. The format has no
// checksum: a reader finds truncation and an inconsistent header, but not a
// changed value. Each function passes on the errors of its sink or source.

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/byte_stream.h"
#include "cc/tensor/read_limits.h"
#include "cc/tensor/tensor_info.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// The tensors may have any strides and devices. Returns InvalidArgument, before
// it writes anything, for a tensor or name that cannot be stored.
absl::Status WriteSafetensors(const TensorMap& tensors, ByteSink& sink);

// Reads `source` to its end, into new contiguous CPU tensors, and ignores the
// file's metadata. Returns DataLoss for truncation, InvalidArgument for what is
// not a valid safetensors file, and ResourceExhausted beyond a limit.
absl::StatusOr<TensorMap> ReadSafetensors(ByteSource& source, const ReadLimits& limits = {});

// Checks all that ReadSafetensors does but keeps no data. Lists the tensors in
// the order of their data.
absl::StatusOr<std::vector<TensorInfo>> ScanSafetensors(ByteSource& source,
                                                        const ReadLimits& limits = {});

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_SAFETENSORS_H_
