#include "cc/testing/wire.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"

namespace gradwire::testing {
namespace {

template <class T>
at::Tensor FromMemory(at::ScalarType type, at::IntArrayRef shape, const std::vector<T>& memory) {
  at::Tensor tensor = at::empty(shape, type);
  std::memcpy(tensor.data_ptr(), memory.data(), tensor.nbytes());
  return tensor;
}

std::string Bits(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
  if (dense.numel() == 0) return "";
  return {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()};
}

}  // namespace

TensorMap SampleTensors() {
  const std::vector<float> values = {0, 1, -2, 0.5, 3, -4};
  const at::Tensor floats = FromMemory(at::kFloat, {2, 3}, values);
  return {
      {"float32", floats},
      {"float64", floats.to(at::kDouble)},
      {"float16", floats.to(at::kHalf)},
      {"bfloat16", floats.to(at::kBFloat16)},
      {"int8", FromMemory<int8_t>(at::kChar, {3}, {INT8_MIN, 1, INT8_MAX})},
      {"int16", FromMemory<int16_t>(at::kShort, {3}, {INT16_MIN, 1, INT16_MAX})},
      {"int32", FromMemory<int32_t>(at::kInt, {3}, {INT32_MIN, 1, INT32_MAX})},
      {"int64", FromMemory<int64_t>(at::kLong, {3}, {INT64_MIN, 1, INT64_MAX})},
      {"uint8", FromMemory<uint8_t>(at::kByte, {3}, {0, 1, UINT8_MAX})},
      {"uint16", FromMemory<uint16_t>(at::kUInt16, {3}, {0, 1, UINT16_MAX})},
      {"uint32", FromMemory<uint32_t>(at::kUInt32, {3}, {0, 1, UINT32_MAX})},
      {"uint64", FromMemory<uint64_t>(at::kUInt64, {3}, {0, 1, INT64_MAX})},
      {"bool", FromMemory<uint8_t>(at::kBool, {3}, {1, 0, 1})},
      {"complex64", FromMemory(at::kComplexFloat, {3}, values)},
      {"scalar", FromMemory<float>(at::kFloat, {}, {2.5})},
      {"empty", at::empty({2, 0, 3})},
      {"nan",
       FromMemory<uint32_t>(at::kFloat, {4}, {0x7F800001, 0xFFC12345, 0x7F800000, 1U << 31})},
  };
}

bool SameBits(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.sizes() == b.sizes() && Bits(a) == Bits(b);
}

bool SameBits(const TensorMap& a, const TensorMap& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const auto& x, const auto& y) {
    return x.first == y.first && SameBits(x.second, y.second);
  });
}

std::string Seal(proto::Tensor message) {
  std::vector<int64_t> words = {message.type(), message.shape_size()};
  words.insert(words.end(), message.shape().begin(), message.shape().end());
  std::string covered(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t));
  covered += std::string(message.data());
  message.set_crc32c(static_cast<uint32_t>(absl::ComputeCrc32c(covered)));
  return message.SerializeAsString();
}

bool IsRefusal(const absl::Status& status) {
  return absl::IsDataLoss(status) || absl::IsInvalidArgument(status) ||
         absl::IsUnimplemented(status) ||
         (absl::IsResourceExhausted(status) && absl::StrContains(status.message(), "the limit"));
}

std::string FileContents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace gradwire::testing
