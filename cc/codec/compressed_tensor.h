#ifndef GRADWIRE_CC_CODEC_COMPRESSED_TENSOR_H_
#define GRADWIRE_CC_CODEC_COMPRESSED_TENSOR_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/codec/codec.h"
#include "cc/tensor/read_limits.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// Returns a serialized proto::CompressedTensor, whose bytes depend on the values
// and the seed alone. Takes a dense floating tensor with any strides, on any
// device. Returns InvalidArgument if it holds a NaN or an infinity.
//
// With a `residual`, this is one step of error feedback: the tensor plus the
// residual is compressed, and the residual is replaced by what was not sent. It
// may start undefined, and a failure leaves it as it was.
absl::StatusOr<std::string> Compress(const Codec& codec, const at::Tensor& tensor,
                                     uint64_t seed = 0, at::Tensor* residual = nullptr);

// The same before it is serialized, for a caller that has memory for the bytes.
absl::StatusOr<proto::CompressedTensor> CompressToMessage(const Codec& codec,
                                                          const at::Tensor& tensor,
                                                          uint64_t seed = 0,
                                                          at::Tensor* residual = nullptr);

// Decodes what any codec made, into a tensor on the CPU. Returns InvalidArgument
// or DataLoss for a bad message, before allocating anything for it.
absl::StatusOr<at::Tensor> Decompress(absl::string_view bytes, const ReadLimits& limits = {});

// What belongs in the message's `crc32c`.
uint32_t ChecksumOf(const proto::CompressedTensor& message);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_COMPRESSED_TENSOR_H_
