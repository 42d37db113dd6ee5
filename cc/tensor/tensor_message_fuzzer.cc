#include "cc/tensor/tensor_message.h"
#include "cc/testing/fuzzer.h"
#include "cc/testing/wire.h"
#include "proto/tensor.pb.h"

namespace gradwire::testing {
namespace {

void Check(absl::string_view input) {
  const auto tensor = DeserializeTensor(input);
  if (!tensor.ok()) {
    Require(IsRefusal(tensor.status()), "a bad message is refused by a check");
    return;
  }
  Require(tensor->nbytes() <= input.size(), "a tensor is no larger than its message");
  const auto again = DeserializeTensor(SerializeTensor(*tensor).value());
  Require(again.ok() && SameBits(*again, *tensor), "what was read survives a round trip");
}

}  // namespace

void FuzzOneInput(absl::string_view input) {
  Check(input);
  // A liar can compute a checksum too.
  if (proto::Tensor message; message.ParseFromString(input)) Check(Seal(message));
}

}  // namespace gradwire::testing
