// Compression::Parse, which Java uses too.

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/codecs.h"
#include "cc/codec/compression.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

using Downlink = Compression::Downlink;

constexpr size_t kLongestSpec = 1 << 16;

struct Preset {
  absl::string_view name;
  bool up;
  bool memory;
  std::optional<Downlink> downlink;
  bool up_feedback = false;
  bool down_feedback = false;
};

constexpr std::array kPresets = {
    Preset{"sgd", false, false, std::nullopt},
    Preset{"qsgd", true, false, std::nullopt},
    Preset{"diana", true, true, std::nullopt},
    Preset{"biqsgd", true, false, Downlink::kGradient},
    Preset{"artemis", true, true, Downlink::kGradient},
    Preset{"doublesqueeze", true, false, Downlink::kGradient, true, true},
    Preset{"dore", true, true, Downlink::kGradient, false, true},
    Preset{"mcm", true, true, Downlink::kModel},
    Preset{"randmcm", true, true, Downlink::kModelForEach},
    Preset{"dgc", true, false, std::nullopt, true},
};

// One setting. A codec alone has no key.
struct Clause {
  absl::string_view key;
  std::optional<absl::string_view> selector;
  absl::string_view value;
};

absl::StatusOr<Clause> SplitClause(absl::string_view text) {
  const size_t mark = text.find_first_of("=[:,");
  if (mark == absl::string_view::npos || text[mark] == ':' || text[mark] == ',')
    return Clause{"", std::nullopt, text};
  if (text[mark] == '=') return Clause{text.substr(0, mark), std::nullopt, text.substr(mark + 1)};
  const size_t end = text.find("]=", mark);
  if (end == absl::string_view::npos)
    return Invalid("a rule has the form up[*bias]=exact or [size<1000]=fp16");
  return Clause{text.substr(0, mark), text.substr(mark + 1, end - mark - 1), text.substr(end + 2)};
}

absl::StatusOr<CodecRule> ParseRule(absl::string_view selector, absl::string_view codec) {
  CodecRule rule;
  GRADWIRE_ASSIGN_OR_RETURN(rule.codec, ParseCodec(codec));
  bool named = false;
  for (absl::string_view part : absl::StrSplit(selector, ',')) {
    if (absl::StartsWith(part, "size=")) return Invalid("a size is compared with <, <=, > or >=");
    const bool below = absl::ConsumePrefix(&part, "size<");
    if (!below && !absl::ConsumePrefix(&part, "size>")) {
      if (std::exchange(named, true)) return Invalid("a rule takes one pattern of names");
      rule.names = part;
      continue;
    }
    const int strict = absl::ConsumePrefix(&part, "=") ? 0 : 1;
    GRADWIRE_ASSIGN_OR_RETURN(const int64_t size, ParseInteger("a size", part));
    if (size < 0 || size == CodecRule().max_size)
      return Invalid("the size ", size, " is out of range");
    (below ? rule.max_size : rule.min_size) = below ? size - strict : size + strict;
  }
  return rule;
}

class Parser {
 public:
  // Clauses are applied from the most general to the most particular, so their order does not
  // matter.
  static int Rank(const Clause& clause) {
    if (clause.key == "preset") return 0;
    return clause.key.empty() && !clause.selector ? 1 : 2;
  }

  absl::Status Apply(const Clause& clause) {
    if (clause.key.empty() && !clause.selector && clause.value == kAutoSpec) {
      result.automatic = true;
      return absl::OkStatus();
    }
    if (!clause.selector && !seen_.insert(clause.key).second) {
      return clause.key.empty()
                 ? Invalid("there are two codecs. Give each a direction, with up= and down=")
                 : Invalid("it is given twice");
    }
    if (clause.key.empty() || clause.key == "up" || clause.key == "down") return ApplyCodec(clause);
    if (clause.selector) return Invalid("only up and down take a rule");
    return clause.key == "preset" ? ApplyPreset(clause.value)
                                  : ApplySetting(clause.key, clause.value);
  }

  Compression result;

 private:
  absl::Status ApplyCodec(const Clause& clause) {
    std::vector<Direction*> directions;
    if (clause.key == "up" || (clause.key.empty() && both_up_)) directions.push_back(&result.up);
    if (clause.key == "down" || (clause.key.empty() && both_down_))
      directions.push_back(&result.down);
    if (directions.empty()) return Invalid("this preset compresses nothing");
    if (clause.key.empty() && absl::c_any_of(kPresets, [&](const Preset& each) {
          return each.name == clause.value && each.name != "qsgd";
        })) {
      return Invalid("this is a preset, so write preset=", clause.value);
    }
    for (Direction* direction : directions) {
      if (clause.selector) {
        GRADWIRE_ASSIGN_OR_RETURN(direction->rules.emplace_back(),
                                  ParseRule(*clause.selector, clause.value));
      } else {
        GRADWIRE_ASSIGN_OR_RETURN(direction->codec, ParseCodec(clause.value));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ApplyPreset(absl::string_view text) {
    GRADWIRE_ASSIGN_OR_RETURN(const SpecWords words, SpecWords::Split(text));
    std::array<absl::string_view, kPresets.size()> names;
    absl::c_transform(kPresets, names.begin(), [](const Preset& each) { return each.name; });
    GRADWIRE_ASSIGN_OR_RETURN(const size_t chosen, ParseChoice("a preset", words.name, names));
    if (words.argument)
      return Invalid("a preset takes nothing after a colon. Add a codec, as in \"; qsgd:2\"");
    const Preset& preset = kPresets[chosen];
    both_up_ = preset.up;
    both_down_ = preset.downlink.has_value();
    if (preset.name == "dgc") return ApplyDgc(words);
    // Error feedback delays a value by about omega steps. Twice over, that is too long at 4 levels.
    const CodecPtr qsgd = (preset.up_feedback ? Qsgd({/*levels=*/16}) : Qsgd()).value();
    if (both_up_) result.up = {qsgd, {}, preset.up_feedback};
    if (both_down_) result.down = {qsgd, {}, preset.down_feedback};
    result.memory = preset.memory;
    result.downlink = preset.downlink.value_or(Downlink::kGradient);
    result.send = Compression::Send::kGradient;
    return words.CheckOptions({});
  }

  absl::Status ApplyDgc(const SpecWords& words) {
    result.up.codec = TopK(0.01).value();
    Dgc& dgc = result.dgc.emplace();
    for (const auto& [option, value] : words.options) {
      if (option == "momentum") {
        GRADWIRE_ASSIGN_OR_RETURN(dgc.momentum, ParseNumber("the momentum", value));
      } else if (option == "warmup") {
        GRADWIRE_ASSIGN_OR_RETURN(dgc.warm_up_steps, ParseInteger("the warm-up", value));
      }
    }
    return words.CheckOptions({"momentum", "warmup"});
  }

  absl::Status ApplySetting(absl::string_view key, absl::string_view value) {
    if (ParseCodec(absl::StrCat(key, ":", value)).ok()) {
      return Invalid("a codec's number follows a colon, so write ", key, ":", value);
    }
    if (key == "values" || key == "norm" || key == "bucket") {
      return Invalid("this is an option of a codec, and follows it after a comma");
    }
    GRADWIRE_RETURN_IF_ERROR(
        ParseChoice("a setting", key,
                    {"up", "down", "preset", "send", "feedback", "up_feedback", "down_feedback",
                     "memory", "downlink", "participation", "average", "every", "fragments",
                     "delay", "alone", "decay", "pace", "overlap", "last"})
            .status());
    if (key == "send") {
      GRADWIRE_ASSIGN_OR_RETURN(const size_t send,
                                ParseChoice("something to send", value, {"gradient", "change"}));
      result.send = static_cast<Compression::Send>(send);
    } else if (key == "downlink") {
      GRADWIRE_ASSIGN_OR_RETURN(const size_t kind,
                                ParseChoice("a downlink", value, {"gradient", "model", "models"}));
      result.downlink = static_cast<Downlink>(kind);
    } else if (key == "participation") {
      GRADWIRE_ASSIGN_OR_RETURN(result.participation, ParseNumber("the participation", value));
    } else if (key == "average") {
      if (value == "off") return absl::OkStatus();
      GRADWIRE_ASSIGN_OR_RETURN(result.average_from,
                                ParseInteger("the first step to average, unless it is on or off,",
                                             value == "on" ? "0" : value));
    } else if (key == "every") {
      GRADWIRE_ASSIGN_OR_RETURN(result.every, ParseInteger("the steps between exchanges", value));
      if (result.every == 0) return Invalid("the steps between exchanges must be at least 1");
    } else if (key == "fragments") {
      GRADWIRE_ASSIGN_OR_RETURN(result.fragments, ParseInteger("the number of fragments", value));
    } else if (key == "delay") {
      GRADWIRE_ASSIGN_OR_RETURN(result.delay, ParseInteger("the delay in steps", value));
    } else if (key == "alone") {
      GRADWIRE_ASSIGN_OR_RETURN(result.alone, ParseInteger("the steps to take alone", value));
    } else if (key == "decay") {
      GRADWIRE_ASSIGN_OR_RETURN(result.decay, ParseNumber("the decay", value));
    } else if (key == "last") {
      GRADWIRE_ASSIGN_OR_RETURN(result.last, ParseCodec(value));
    } else {
      return ApplySwitch(key, value);
    }
    return absl::OkStatus();
  }

  absl::Status ApplySwitch(absl::string_view key, absl::string_view value) {
    GRADWIRE_ASSIGN_OR_RETURN(const size_t on, ParseChoice("a switch", value, {"off", "on"}));
    const auto covers = [&](absl::string_view own) {
      return key == own || (key == "feedback" && seen_.count(own) == 0);
    };
    if (key == "memory") result.memory = on == 1;
    if (covers("up_feedback")) result.up.feedback = on == 1;
    if (covers("down_feedback")) result.down.feedback = on == 1;
    if (key == "pace") result.pace = on == 1;
    if (key == "overlap") result.overlap = on == 1;
    return absl::OkStatus();
  }

  std::set<absl::string_view> seen_;
  // The directions that a codec alone applies to.
  bool both_up_ = true;
  bool both_down_ = true;
};

}  // namespace

absl::StatusOr<Compression> Compression::Parse(absl::string_view spec) {
  if (spec.size() > kLongestSpec)
    return Invalid("a compression spec has at most ", kLongestSpec, " bytes");
  const std::string normal = NormalizeSpec(spec);
  const auto about = [](absl::string_view text, const absl::Status& status) {
    return Annotate(absl::StrCat("compression ", Quoted(text)), status);
  };
  std::multimap<int, std::pair<absl::string_view, Clause>> clauses;
  for (const absl::string_view text : absl::StrSplit(normal, ';', absl::SkipEmpty())) {
    const absl::StatusOr<Clause> clause = SplitClause(text);
    if (!clause.ok()) return about(text, clause.status());
    clauses.insert({Parser::Rank(*clause), {text, *clause}});
  }
  if (clauses.empty())
    return Invalid(
        "the compression spec is empty. Write exact for no compression, or try topk:0.01");
  Parser parser;
  for (const auto& [rank, each] : clauses)
    GRADWIRE_RETURN_IF_ERROR(about(each.first, parser.Apply(each.second)));
  GRADWIRE_RETURN_IF_ERROR(about(spec, parser.result.Validate()));
  return parser.result;
}

}  // namespace gradwire
