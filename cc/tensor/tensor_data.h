#ifndef GRADWIRE_CC_TENSOR_TENSOR_DATA_H_
#define GRADWIRE_CC_TENSOR_TENSOR_DATA_H_

// A tensor's data as every format stores it: row-major, little-endian bytes.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gradwire {

// How much data is handled at a time.
inline constexpr size_t kChunkBytes = size_t{1} << 20;

// Passes the data of a tensor that LayoutOf accepts to `consume`, in order, and
// stops at its first error. Every chunk but the last has `chunk_bytes`, a
// multiple of the element's size. A contiguous CPU tensor is read in place, on
// this thread alone; any other goes through one buffer of a chunk. LibTorch's
// exceptions pass through.
absl::Status ForEachChunk(const at::Tensor& tensor, size_t chunk_bytes,
                          absl::FunctionRef<absl::Status(absl::string_view)> consume);

// Whether the tensor's own memory is its data, so that ForEachChunk copies nothing.
bool IsStoredForm(const at::Tensor& tensor);

// Returns InvalidArgument if `data` holds a value that `type` does not have.
absl::Status CheckElements(at::ScalarType type, absl::string_view data);

// Returns what Protobuf writes before the `size` bytes of field `number`. With
// it, a tensor's data joins a serialized message without passing through one.
std::string BytesFieldPrefix(uint32_t number, uint64_t size);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_TENSOR_DATA_H_
