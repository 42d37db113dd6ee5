#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/federated/spec_text.h"
#include "cc/testing/fuzzer.h"

namespace gradwire::testing {

void FuzzOneInput(absl::string_view input) {
  const absl::StatusOr<proto::ModelSpec> spec = ParseModelSpec(input);
  if (!spec.ok()) return;
  const std::string text = ModelSpecText(*spec);
  const absl::StatusOr<proto::ModelSpec> again = ParseModelSpec(text);
  Require(again.ok() && ModelSpecText(*again) == text, "a spec's text reads back as the same spec");
}

}  // namespace gradwire::testing
