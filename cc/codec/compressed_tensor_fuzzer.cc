#include "absl/strings/string_view.h"
#include "cc/codec/codecs.h"
#include "cc/codec/compressed_tensor.h"
#include "cc/testing/fuzzer.h"
#include "cc/testing/wire.h"
#include "proto/compressed.pb.h"

namespace gradwire::testing {
namespace {

// A few bytes can rightly stand for a great many zeros.
constexpr ReadLimits kLimits = {1 << 20};

void Check(absl::string_view input) {
  const auto tensor = Decompress(input, kLimits);
  if (!tensor.ok()) {
    Require(IsRefusal(tensor.status()), "a bad message is refused by a check");
    return;
  }
  Require(tensor->nbytes() <= kLimits.max_bytes, "a tensor is within the limit");
  const auto exact = Compress(*Exact(), *tensor);
  Require(exact.ok(), "what was decoded is finite");
  if (!exact.ok()) return;
  const auto again = Decompress(*exact);
  Require(again.ok() && SameBits(*again, *tensor), "what was decoded survives a round trip");
}

}  // namespace

void FuzzOneInput(absl::string_view input) {
  Check(input);
  // A liar can compute a checksum too.
  if (proto::CompressedTensor message; message.ParseFromString(input)) {
    message.set_crc32c(ChecksumOf(message));
    Check(message.SerializeAsString());
  }
}

}  // namespace gradwire::testing
