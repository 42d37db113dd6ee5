#ifndef GRADWIRE_CC_TENSOR_TENSOR_MESSAGE_H_
#define GRADWIRE_CC_TENSOR_TENSOR_MESSAGE_H_

// One tensor as a serialized Tensor message of proto/tensor.proto. Data is copied
// and checksummed in one pass, on LibTorch's threads.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/tensor/read_limits.h"
#include "proto/tensor.pb.h"

namespace gradwire {

// The tensor may have any strides and device. Returns InvalidArgument if it cannot
// be stored, or needs a tensor file because a message stops short of 2 GiB.
absl::StatusOr<std::string> SerializeTensor(const at::Tensor& tensor);

// The same in two steps, into memory of the caller's that has exactly this size.
absl::StatusOr<size_t> SerializedSize(const at::Tensor& tensor);
absl::Status SerializeTensorTo(const at::Tensor& tensor, absl::Span<char> out);

// Returns a new contiguous CPU tensor, or DataLoss for damage, InvalidArgument for
// a message that contradicts itself, and ResourceExhausted beyond a limit.
absl::StatusOr<at::Tensor> DeserializeTensor(absl::string_view bytes,
                                             const ReadLimits& limits = {});

// The same in two steps. The parsed message points into `bytes`.
absl::StatusOr<proto::Tensor> ParseTensorMessage(absl::string_view bytes);
absl::StatusOr<at::Tensor> TensorFromMessage(const proto::Tensor& message,
                                             const ReadLimits& limits = {});

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_TENSOR_MESSAGE_H_
