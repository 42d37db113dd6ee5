#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/string_view.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/compression.h"
#include "cc/testing/fuzzer.h"

namespace gradwire::testing {

void FuzzOneInput(absl::string_view input) {
  if (const auto codec = ParseCodec(input); codec.ok()) {
    const auto again = ParseCodec((*codec)->Spec());
    Require(again.ok() && (*again)->Spec() == (*codec)->Spec(), "a codec's spec makes it again");
  }
  const auto parsed = Compression::Parse(input);
  if (!parsed.ok()) {
    Require(absl::IsInvalidArgument(parsed.status()), "a bad spec is refused by a check");
    Require(absl::c_all_of(parsed.status().message(), absl::ascii_isprint),
            "an error is one printable line");
    return;
  }
  const auto again = Compression::Parse(parsed->Spec());
  Require(again.ok() && again->Spec() == parsed->Spec(), "a spec survives a round trip");
  Require(again.ok() && again->up.For(input, 100).Spec() == parsed->up.For(input, 100).Spec(),
          "its rules choose as they did");
}

}  // namespace gradwire::testing
