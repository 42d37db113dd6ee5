#ifndef GRADWIRE_CC_TESTING_WIRE_H_
#define GRADWIRE_CC_TESTING_WIRE_H_

// What the tests and fuzzers of the formats share.

#include <ATen/core/Tensor.h>

#include <string>

#include "absl/status/status.h"
#include "cc/base/string_stream.h"
#include "cc/tensor/tensor_map.h"
#include "proto/tensor.pb.h"

namespace gradwire::testing {

// A source that, like a pipe, does not know its length.
class PipeSource : public StringSource {
 public:
  using StringSource::StringSource;
  std::optional<uint64_t> Remaining() const override { return std::nullopt; }
};

// The tensors of tests/samples/all_types.gwt.
TensorMap SampleTensors();

// Whether types, shapes and every bit of every element agree.
bool SameBits(const at::Tensor& a, const at::Tensor& b);
bool SameBits(const TensorMap& a, const TensorMap& b);

// Serializes `message` with the right checksum, whatever else is wrong with it.
std::string Seal(proto::Tensor message);

// Whether a reader found the fault itself, and did not merely catch an exception.
bool IsRefusal(const absl::Status& status);

// Throws if the file cannot be read.
std::string FileContents(const std::string& path);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_WIRE_H_
