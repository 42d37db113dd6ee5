#include "cc/experiment/method.h"

#include <cstddef>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codecs.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

// Returns the keys that a spec sets. That of a codec alone is empty.
std::set<absl::string_view> KeysOf(absl::string_view spec) {
  std::set<absl::string_view> keys;
  for (const absl::string_view clause : absl::StrSplit(spec, ';', absl::SkipEmpty())) {
    const size_t mark = clause.find_first_of("=[:,");
    if (mark == absl::string_view::npos || clause[mark] == ':' || clause[mark] == ',') {
      keys.insert("");
    } else if (clause[mark] == '=') {
      keys.insert(clause.substr(0, mark));
    }
  }
  return keys;
}

absl::Status SetQuantizer(int64_t levels, double norm, Direction& direction) {
  GRADWIRE_ASSIGN_OR_RETURN(CodecPtr codec, Qsgd({levels, norm}));
  if (absl::StartsWith(direction.codec->Spec(), "qsgd")) direction.codec = std::move(codec);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Compression> ParseMethod(absl::string_view text, const MethodDefaults& defaults) {
  std::string spec = NormalizeSpec(text);
  const std::string first = spec.substr(0, spec.find(';'));
  const absl::Status as_preset = Compression::Parse(absl::StrCat("preset=", first)).status();
  if (as_preset.ok()) spec.insert(0, "preset=");
  absl::StatusOr<Compression> compression = Compression::Parse(spec);
  if (!compression.ok()) {
    if (as_preset.ok() || spec.empty() || spec.find_first_of("=:;,") != std::string::npos)
      return compression;
    return Invalid(as_preset.message(), "\n", compression.status().message());
  }

  if (compression->automatic) return Invalid("an experiment has no link for auto to measure");

  const std::set<absl::string_view> keys = KeysOf(spec);
  if (keys.count("") + keys.count("up") == 0)
    GRADWIRE_RETURN_IF_ERROR(SetQuantizer(defaults.levels_up, defaults.norm, compression->up));
  if (keys.count("") + keys.count("down") == 0)
    GRADWIRE_RETURN_IF_ERROR(SetQuantizer(defaults.levels_down, defaults.norm, compression->down));
  if (keys.count("participation") == 0) compression->participation = defaults.participation;
  if (keys.count("average") == 0 && defaults.average) compression->average_from = 0;
  GRADWIRE_RETURN_IF_ERROR(Annotate(Quoted(text), compression->Validate()));
  return compression;
}

}  // namespace gradwire
