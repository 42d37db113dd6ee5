#include "cc/tensor/tensor_file.h"

#include <utility>

#include "absl/strings/match.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/tensor_collector.h"
#include "cc/tensor/tensor_data.h"
#include "cc/tensor/tensor_layout.h"
#include "proto/tensor.pb.h"

namespace gradwire {
namespace {

using proto::TensorChunk;

absl::StatusOr<TensorLayout> ReadLayout(const TensorChunk::Start& start) {
  GRADWIRE_ASSIGN_OR_RETURN(const ElementType type, ElementTypeFromWire(start.type()));
  return MakeLayout(type, start.shape());
}

absl::Status Collect(ByteSource& source, TensorCollector& collector) {
  FrameReader frames(source);
  GRADWIRE_RETURN_IF_ERROR(frames.ReadPreamble());
  TensorChunk chunk;
  while (true) {
    GRADWIRE_ASSIGN_OR_RETURN(const absl::string_view payload, frames.Read());
    if (!chunk.ParseFromString(payload) || chunk.content_case() == TensorChunk::CONTENT_NOT_SET) {
      return Invalid("a frame of the tensor file does not hold a chunk");
    }
    if (chunk.has_data()) {
      GRADWIRE_RETURN_IF_ERROR(collector.Append(chunk.data()));
      continue;
    }
    if (collector.lacking() > 0) {
      return AboutTensor(collector.infos().back().name,
                         Invalid("its data is ", collector.lacking(), " bytes short of its shape"));
    }
    if (chunk.has_end()) break;
    const std::string& name = chunk.start().name();
    absl::StatusOr<TensorLayout> layout = ReadLayout(chunk.start());
    if (!layout.ok()) return AboutTensor(name, layout.status());
    GRADWIRE_RETURN_IF_ERROR(collector.Start(name, *std::move(layout), source.Remaining()));
  }
  if (chunk.end().tensor_count() != collector.infos().size()) {
    return Invalid("the tensor file claims ", chunk.end().tensor_count(), " tensors, but holds ",
                   collector.infos().size());
  }
  return frames.ExpectEnd();
}

}  // namespace

absl::Status WriteTensorFile(const TensorMap& tensors, ByteSink& sink) {
  return CatchAsStatus([&]() -> absl::Status {
    for (const auto& [name, tensor] : tensors) {
      GRADWIRE_RETURN_IF_ERROR(AboutTensor(name, CheckTensorName(name)));
      GRADWIRE_RETURN_IF_ERROR(AboutTensor(name, LayoutOf(tensor).status()));
    }
    TensorFileWriter writer(sink);
    for (const auto& [name, tensor] : tensors) GRADWIRE_RETURN_IF_ERROR(writer.Add(name, tensor));
    return writer.Finish();
  });
}

absl::Status TensorFileWriter::Add(const std::string& name, const at::Tensor& tensor) {
  GRADWIRE_RETURN_IF_ERROR(AboutTensor(name, CheckTensorName(name)));
  GRADWIRE_ASSIGN_OR_RETURN(const TensorLayout layout, LayoutOf(tensor));
  TensorChunk chunk;
  TensorChunk::Start& start = *chunk.mutable_start();
  start.set_name(name);
  start.set_type(layout.type.wire);
  start.mutable_shape()->Assign(layout.shape.begin(), layout.shape.end());
  GRADWIRE_RETURN_IF_ERROR(frames_.Write({chunk.SerializeAsString()}));
  ++count_;
  return ForEachChunk(tensor, kChunkBytes, [&](absl::string_view data) {
    return frames_.Write({BytesFieldPrefix(TensorChunk::kDataFieldNumber, data.size()), data});
  });
}

absl::Status TensorFileWriter::Finish() {
  TensorChunk end;
  end.mutable_end()->set_tensor_count(count_);
  GRADWIRE_RETURN_IF_ERROR(frames_.Write({end.SerializeAsString()}));
  return frames_.Flush();
}

absl::StatusOr<TensorMap> ReadTensorFile(ByteSource& source, const ReadLimits& limits) {
  TensorCollector collector(TensorCollector::Keep::kData, limits);
  GRADWIRE_RETURN_IF_ERROR(CatchAsStatus([&] { return Collect(source, collector); }));
  return std::move(collector).TakeTensors();
}

absl::StatusOr<std::vector<TensorInfo>> ScanTensorFile(ByteSource& source,
                                                       const ReadLimits& limits) {
  TensorCollector collector(TensorCollector::Keep::kInfoOnly, limits);
  GRADWIRE_RETURN_IF_ERROR(CatchAsStatus([&] { return Collect(source, collector); }));
  return collector.infos();
}

bool IsTensorFile(absl::string_view first_bytes) {
  return absl::StartsWith(first_bytes, kTensorFileMagic);
}

}  // namespace gradwire
