#include "cc/checkpoint/state_names.h"

#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

namespace gradwire {

StateKey StateKey::Parse(absl::string_view key, bool of_segment) {
  StateKey parsed;
  if (const size_t at = key.rfind('@'); of_segment && at != absl::string_view::npos) {
    if (!absl::SimpleAtoi(key.substr(at + 1), &parsed.segment))
      parsed.segment = std::numeric_limits<size_t>::max();
    key = key.substr(0, at);
  }
  const size_t slash = key.rfind('/');
  parsed.parameter = key.substr(0, slash);
  parsed.state = key.substr(slash + 1);
  return parsed;
}

std::map<std::string, TensorMap> ByParameter(const TensorMap& states) {
  std::map<std::string, TensorMap> grouped;
  for (const auto& [name, tensor] : states) {
    const StateKey key = StateKey::Parse(name);
    grouped[key.parameter][key.state] = tensor;
  }
  return grouped;
}

TensorMap WithPrefix(const TensorMap& tensors, absl::string_view prefix) {
  TensorMap found;
  for (const auto& [name, tensor] : tensors) {
    if (absl::StartsWith(name, prefix)) found[name.substr(prefix.size())] = tensor;
  }
  return found;
}

}  // namespace gradwire
