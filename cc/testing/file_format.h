#ifndef GRADWIRE_CC_TESTING_FILE_FORMAT_H_
#define GRADWIRE_CC_TESTING_FILE_FORMAT_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/byte_stream.h"
#include "cc/tensor/read_limits.h"
#include "cc/tensor/tensor_info.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire::testing {

// A format for named tensors, so that one test or fuzzer serves them all.
struct FileFormat {
  static FileFormat TensorFile();
  static FileFormat Safetensors();

  // Throws if the tensors are refused.
  std::string ToBytes(const TensorMap& tensors) const;
  absl::StatusOr<TensorMap> FromBytes(absl::string_view bytes, const ReadLimits& limits = {}) const;

  // Returns a property that the readers break on `input`, or nothing.
  std::string BrokenProperty(absl::string_view input) const;

  std::string extension;
  absl::Status (*write)(const TensorMap&, ByteSink&);
  absl::StatusOr<TensorMap> (*read)(ByteSource&, const ReadLimits&);
  absl::StatusOr<std::vector<TensorInfo>> (*scan)(ByteSource&, const ReadLimits&);
};

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FILE_FORMAT_H_
