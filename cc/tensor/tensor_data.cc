#include "cc/tensor/tensor_data.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>

#include "absl/base/config.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

#ifndef ABSL_IS_LITTLE_ENDIAN
#error "The formats are little-endian, and data is copied as it lies in memory."
#endif

namespace gradwire {
namespace {

absl::string_view Memory(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

// Copies the elements from `begin` up to `end`, in row-major order, to `out`.
// NOLINTNEXTLINE(misc-no-recursion): once for each dimension.
void CopyElements(const at::Tensor& tensor, int64_t begin, int64_t end, char* out) {
  if (end - begin == tensor.numel()) {
    at::from_blob(out, tensor.sizes(), at::dtype(tensor.scalar_type())).copy_(tensor);
    return;
  }
  const int64_t row_size = tensor.numel() / tensor.size(0);
  while (begin < end) {
    const int64_t row = begin / row_size;
    const int64_t offset = begin % row_size;
    const int64_t whole_rows = offset == 0 ? (end - begin) / row_size : 0;
    const int64_t count =
        whole_rows > 0 ? whole_rows * row_size : std::min(row_size - offset, end - begin);
    CopyElements(whole_rows > 0 ? tensor.narrow(0, row, whole_rows) : tensor.select(0, row), offset,
                 offset + count, out);
    begin += count;
    out += count * tensor.element_size();
  }
}

}  // namespace

bool IsStoredForm(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor() && CheckElements(tensor.scalar_type(), Memory(tensor)).ok();
}

absl::Status ForEachChunk(const at::Tensor& tensor, size_t chunk_bytes,
                          absl::FunctionRef<absl::Status(absl::string_view)> consume) {
  const size_t total = tensor.nbytes();
  if (IsStoredForm(tensor)) {
    for (size_t done = 0; done < total; done += chunk_bytes) {
      GRADWIRE_RETURN_IF_ERROR(consume(Memory(tensor).substr(done, chunk_bytes)));
    }
    return absl::OkStatus();
  }
  const at::Tensor values = tensor.detach();
  const at::Tensor buffer =
      at::empty(static_cast<int64_t>(std::min(total, chunk_bytes)), at::kByte);
  char* const chunk = static_cast<char*>(buffer.data_ptr());
  for (size_t done = 0; done < total; done += chunk_bytes) {
    const size_t size = std::min(chunk_bytes, total - done);
    CopyElements(values, static_cast<int64_t>(done / values.itemsize()),
                 static_cast<int64_t>((done + size) / values.itemsize()), chunk);
    if (values.scalar_type() == at::kBool) {
      // A tensor made over raw bytes can hold any of them for true.
      std::replace_if(chunk, chunk + size, [](char byte) { return byte != 0; }, 1);
    }
    GRADWIRE_RETURN_IF_ERROR(consume({chunk, size}));
  }
  return absl::OkStatus();
}

absl::Status CheckElements(at::ScalarType type, absl::string_view data) {
  if (type != at::kBool) return absl::OkStatus();
  uint8_t bits = 0;
  for (const char byte : data) bits |= static_cast<uint8_t>(byte);
  return bits <= 1 ? absl::OkStatus() : Invalid("a boolean is neither 0 nor 1");
}

std::string BytesFieldPrefix(uint32_t number, uint64_t size) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  std::array<uint8_t, 16> prefix{};  // The two take at most 5 bytes and 10.
  uint8_t* next = CodedOutputStream::WriteTagToArray(number << 3 | kLengthDelimited, prefix.data());
  return {prefix.data(), CodedOutputStream::WriteVarint64ToArray(size, next)};
}

}  // namespace gradwire
