#include "cc/testing/file_format.h"

#include <stdexcept>

#include "cc/base/string_stream.h"
#include "cc/tensor/safetensors.h"
#include "cc/tensor/tensor_file.h"
#include "cc/testing/wire.h"

namespace gradwire::testing {

FileFormat FileFormat::TensorFile() {
  return {"gwt", WriteTensorFile, ReadTensorFile, ScanTensorFile};
}

FileFormat FileFormat::Safetensors() {
  return {"safetensors", WriteSafetensors, ReadSafetensors, ScanSafetensors};
}

std::string FileFormat::ToBytes(const TensorMap& tensors) const {
  StringSink sink;
  const absl::Status status = write(tensors, sink);
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return sink.bytes();
}

absl::StatusOr<TensorMap> FileFormat::FromBytes(absl::string_view bytes,
                                                const ReadLimits& limits) const {
  StringSource source(bytes);
  return read(source, limits);
}

std::string FileFormat::BrokenProperty(absl::string_view input) const {
  PipeSource pipe(input);
  StringSource source(input);
  const auto tensors = FromBytes(input);
  const auto piped = read(pipe, {});
  const auto infos = scan(source, {});
  if (!tensors.ok()) {
    const bool refused =
        IsRefusal(tensors.status()) && IsRefusal(piped.status()) && IsRefusal(infos.status());
    return refused ? "" : "every reader refuses what one refuses";
  }
  if (!piped.ok() || !SameBits(*piped, *tensors)) return "a pipe reads as a file does";
  if (!infos.ok() || infos->size() != tensors->size()) return "a scan finds every tensor";
  for (const TensorInfo& info : *infos) {
    const at::Tensor& tensor = tensors->at(info.name);
    if (tensor.sizes() != info.shape || tensor.nbytes() != info.bytes) return "a scan is right";
  }
  const auto again = FromBytes(ToBytes(*tensors));
  return again.ok() && SameBits(*again, *tensors) ? "" : "what was read survives a round trip";
}

}  // namespace gradwire::testing
