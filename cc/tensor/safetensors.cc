#include "cc/tensor/safetensors.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/safetensors_header.h"
#include "cc/tensor/tensor_collector.h"
#include "cc/tensor/tensor_data.h"

namespace gradwire {
namespace {

// Returns the next `size` bytes, which it keeps in `buffer`.
absl::StatusOr<absl::string_view> Take(ByteSource& source, size_t size, std::string& buffer) {
  buffer.resize(size);
  GRADWIRE_ASSIGN_OR_RETURN(const size_t got, source.Read(buffer.data(), size));
  if (got < size) return absl::DataLossError("the safetensors file is truncated");
  return buffer;
}

absl::StatusOr<std::string> ReadHeader(ByteSource& source, const ReadLimits& limits) {
  uint64_t size = 0;
  std::string buffer;
  GRADWIRE_ASSIGN_OR_RETURN(const absl::string_view start, Take(source, sizeof size + 1, buffer));
  if (absl::StartsWith(start, "version h")) {
    return Invalid("this is a Git LFS pointer, not a safetensors file; run `git lfs pull`");
  }
  std::memcpy(&size, start.data(), sizeof size);
  if (size == 0 || start.back() != '{') {
    return Invalid("this is not a safetensors file: no JSON header begins at byte 8");
  }
  if (size - 1 > source.Remaining().value_or(size)) {
    return absl::DataLossError(absl::StrCat(
        "the safetensors file is truncated: it is shorter than its header of ", size, " bytes"));
  }
  if (size > limits.max_header_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("the safetensors header has ", size,
                                                     " bytes, more than ", limits.max_header_bytes,
                                                     "; raise the limit max_header_bytes"));
  }
  std::string header = "{";
  while (header.size() < size) {
    GRADWIRE_ASSIGN_OR_RETURN(const absl::string_view more,
                              Take(source, std::min(size - header.size(), kChunkBytes), buffer));
    header.append(more);
  }
  return header;
}

absl::Status Collect(ByteSource& source, const ReadLimits& limits, TensorCollector& collector) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::string header, ReadHeader(source, limits));
  GRADWIRE_ASSIGN_OR_RETURN(auto entries, ParseSafetensorsHeader(header));
  std::string buffer;
  for (auto& [name, layout] : entries) {
    GRADWIRE_RETURN_IF_ERROR(collector.Start(name, std::move(layout), source.Remaining()));
    while (collector.lacking() > 0) {
      const auto data = Take(source, std::min(collector.lacking(), kChunkBytes), buffer);
      if (!data.ok()) return AboutTensor(name, data.status());
      GRADWIRE_RETURN_IF_ERROR(collector.Append(*data));
    }
  }
  char byte = 0;
  GRADWIRE_ASSIGN_OR_RETURN(const size_t extra, source.Read(&byte, 1));
  if (extra != 0) return Invalid("the safetensors file goes on after its last tensor");
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteSafetensors(const TensorMap& tensors, ByteSink& sink) {
  return CatchAsStatus([&]() -> absl::Status {
    std::vector<SafetensorsEntry> entries;
    for (const auto& [name, tensor] : tensors) {
      absl::StatusOr<TensorLayout> layout = LayoutOf(tensor);
      if (!layout.ok()) return AboutTensor(name, layout.status());
      entries.push_back({name, *std::move(layout)});
    }
    // Wide types go first, which aligns every tensor for readers that map the file.
    std::stable_sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) {
      return c10::elementSize(a.layout.type.scalar) > c10::elementSize(b.layout.type.scalar);
    });
    GRADWIRE_RETURN_IF_ERROR(WriteSafetensorsHeader(entries, sink));
    for (const SafetensorsEntry& entry : entries) {
      GRADWIRE_RETURN_IF_ERROR(
          ForEachChunk(tensors.at(entry.name), kChunkBytes,
                       [&](absl::string_view data) { return sink.Append(data); }));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<TensorMap> ReadSafetensors(ByteSource& source, const ReadLimits& limits) {
  TensorCollector collector(TensorCollector::Keep::kData, limits);
  GRADWIRE_RETURN_IF_ERROR(CatchAsStatus([&] { return Collect(source, limits, collector); }));
  return std::move(collector).TakeTensors();
}

absl::StatusOr<std::vector<TensorInfo>> ScanSafetensors(ByteSource& source,
                                                        const ReadLimits& limits) {
  TensorCollector collector(TensorCollector::Keep::kInfoOnly, limits);
  GRADWIRE_RETURN_IF_ERROR(CatchAsStatus([&] { return Collect(source, limits, collector); }));
  return collector.infos();
}

}  // namespace gradwire
