#include "cc/tensor/tensor_message.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <cstdint>
#include <limits>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/pages.h"
#include "cc/base/status_macros.h"
#include "cc/kernels/checksum.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/tensor_data.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

// Leaves room for the other fields within Protobuf's limit, and a Java array's.
constexpr uint64_t kMaxDataBytes = (uint64_t{1} << 31) - 1024;

// Small enough that the copy finds in the cache what the checksum has just read.
constexpr size_t kBlockBytes = 256 << 10;

absl::crc32c_t ChecksumOf(const TensorLayout& layout) {
  std::vector<int64_t> words = {layout.type.wire, static_cast<int64_t>(layout.shape.size())};
  words.insert(words.end(), layout.shape.begin(), layout.shape.end());
  return absl::ComputeCrc32c(
      {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)});
}

// Copies `data` to `out`, and returns `crc` extended by it.
absl::crc32c_t CopyAndExtend(absl::crc32c_t crc, absl::string_view data, char* out) {
  std::vector<absl::crc32c_t> crcs((data.size() + kBlockBytes - 1) / kBlockBytes);
  const auto block = [&](size_t i) { return data.substr(i * kBlockBytes, kBlockBytes); };
  at::parallel_for(0, static_cast<int64_t>(crcs.size()), 1, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      crcs[i] = ExtendChecksum({}, block(i));
      absl::c_copy(block(i), out + i * kBlockBytes);
    }
  });
  for (size_t i = 0; i < crcs.size(); ++i) crc = absl::ConcatCrc32c(crc, crcs[i], block(i).size());
  return crc;
}

// All of the message that comes before the data. Its size does not depend on `crc`.
std::string Prefix(const TensorLayout& layout, absl::crc32c_t crc) {
  proto::Tensor message;
  message.set_type(layout.type.wire);
  message.mutable_shape()->Assign(layout.shape.begin(), layout.shape.end());
  message.set_crc32c(static_cast<uint32_t>(crc));
  std::string prefix = message.SerializeAsString();
  if (layout.bytes > 0) prefix += BytesFieldPrefix(proto::Tensor::kDataFieldNumber, layout.bytes);
  return prefix;
}

}  // namespace

absl::StatusOr<std::string> SerializeTensor(const at::Tensor& tensor) {
  return CatchAsStatus([&]() -> absl::StatusOr<std::string> {
    GRADWIRE_ASSIGN_OR_RETURN(const size_t size, SerializedSize(tensor));
    std::string bytes;
    bytes.reserve(size);
    PreferHugePages(bytes.data(), size);
    bytes.resize(size);
    GRADWIRE_RETURN_IF_ERROR(SerializeTensorTo(tensor, absl::MakeSpan(bytes)));
    return bytes;
  });
}

absl::StatusOr<size_t> SerializedSize(const at::Tensor& tensor) {
  GRADWIRE_ASSIGN_OR_RETURN(const TensorLayout layout, LayoutOf(tensor));
  if (layout.bytes > kMaxDataBytes) {
    return Invalid(Describe(tensor), " has ", layout.bytes, " bytes, and one message holds ",
                   kMaxDataBytes, "; write it as a tensor file");
  }
  return Prefix(layout, {}).size() + layout.bytes;
}

absl::Status SerializeTensorTo(const at::Tensor& tensor, absl::Span<char> out) {
  return CatchAsStatus([&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const size_t size, SerializedSize(tensor));
    if (out.size() != size) return Invalid("the message needs ", size, " bytes, not ", out.size());
    GRADWIRE_ASSIGN_OR_RETURN(const TensorLayout layout, LayoutOf(tensor));
    absl::crc32c_t crc = ChecksumOf(layout);
    char* next = out.end() - layout.bytes;
    const size_t chunk_bytes = IsStoredForm(tensor) ? kMaxDataBytes : kChunkBytes;
    GRADWIRE_RETURN_IF_ERROR(ForEachChunk(tensor, chunk_bytes, [&](absl::string_view data) {
      crc = CopyAndExtend(crc, data, next);
      next += data.size();
      return absl::OkStatus();
    }));
    absl::c_copy(Prefix(layout, crc), out.begin());
    return absl::OkStatus();
  });
}

absl::StatusOr<at::Tensor> DeserializeTensor(absl::string_view bytes, const ReadLimits& limits) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Tensor message, ParseTensorMessage(bytes));
  return TensorFromMessage(message, limits);
}

absl::StatusOr<proto::Tensor> ParseTensorMessage(absl::string_view bytes) {
  return CatchAsStatus([&]() -> absl::StatusOr<proto::Tensor> {
    proto::Tensor message;
    // From a cord, Protobuf shares the data instead of copying it.
    if (bytes.size() > std::numeric_limits<int>::max() ||
        !message.ParseFromCord(absl::MakeCordFromExternal(bytes, [] {}))) {
      return absl::DataLossError("the bytes are not a tensor message, or are truncated or damaged");
    }
    return message;
  });
}

absl::StatusOr<at::Tensor> TensorFromMessage(const proto::Tensor& message,
                                             const ReadLimits& limits) {
  return CatchAsStatus([&]() -> absl::StatusOr<at::Tensor> {
    if (!message.has_crc32c()) return Invalid("the tensor message has no checksum");
    GRADWIRE_ASSIGN_OR_RETURN(const ElementType type, ElementTypeFromWire(message.type()));
    GRADWIRE_ASSIGN_OR_RETURN(const TensorLayout layout, MakeLayout(type, message.shape()));
    if (message.data().size() != layout.bytes) {
      return Invalid(TypeName(type.scalar), " ", ShapeName(layout.shape), " calls for ",
                     layout.bytes, " bytes, but the message has ", message.data().size());
    }
    if (layout.bytes > limits.max_bytes) {
      return absl::ResourceExhaustedError(absl::StrCat("the tensor has ", layout.bytes,
                                                       " bytes, more than ", limits.max_bytes,
                                                       "; raise the limit max_bytes"));
    }
    at::Tensor tensor = at::empty(layout.shape, type.scalar);
    char* const data = static_cast<char*>(tensor.data_ptr());
    PreferHugePages(data, layout.bytes);
    absl::crc32c_t crc = ChecksumOf(layout);
    size_t done = 0;
    for (const absl::string_view piece : message.data().Chunks()) {
      crc = CopyAndExtend(crc, piece, data + done);
      done += piece.size();
    }
    if (crc != absl::crc32c_t{message.crc32c()}) {
      return absl::DataLossError("the tensor message is damaged: its checksum does not match");
    }
    GRADWIRE_RETURN_IF_ERROR(CheckElements(type.scalar, {data, done}));
    return tensor;
  });
}

}  // namespace gradwire
