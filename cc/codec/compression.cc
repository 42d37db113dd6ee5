#include "cc/codec/compression.h"

#include <cmath>
#include <cstddef>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

bool MatchesPattern(absl::string_view text, absl::string_view pattern) {
  const std::vector<absl::string_view> parts = absl::StrSplit(pattern, '*');
  if (parts.size() == 1) return text == pattern;
  if (!absl::ConsumePrefix(&text, parts.front()) || !absl::ConsumeSuffix(&text, parts.back()))
    return false;
  for (const absl::string_view part : absl::MakeSpan(parts).subspan(1, parts.size() - 2)) {
    const size_t found = text.find(part);
    if (found == absl::string_view::npos) return false;
    text.remove_prefix(found + part.size());
  }
  return true;
}

absl::Status CheckCodecs(const Direction& direction) {
  if (!direction.codec ||
      absl::c_any_of(direction.rules, [](const CodecRule& rule) { return !rule.codec; })) {
    return Invalid("a codec is null");
  }
  for (const CodecRule& rule : direction.rules) {
    if (rule.names.find_first_of(";,[]<>") != std::string::npos ||
        NormalizeSpec(rule.names).empty()) {
      return Invalid("the pattern ", Quoted(rule.names),
                     " is empty or holds one of ;,[]<>. Write * in its place");
    }
    if (rule.min_size < 0 || rule.max_size < rule.min_size)
      return Invalid("a rule's sizes match nothing");
  }
  return absl::OkStatus();
}

absl::Status RequireVariance(absl::string_view need, const Direction& direction,
                             bool only_unbiased) {
  std::string lacking;
  direction.Any([&](const Codec& codec) {
    if (!codec.Variance(1) && (!only_unbiased || codec.loss() == Codec::Loss::kUnbiased))
      lacking = codec.Spec();
    return false;
  });
  if (lacking.empty()) return absl::OkStatus();
  return Invalid(need, " needs a bound on its codec's variance, and ", lacking,
                 " has none. Use randomk, or qsgd with a norm of 2 or more");
}

absl::Status CheckTiming(const Compression& compression) {
  constexpr int64_t kMostSteps = 1 << 30;
  if (compression.every < 0 || compression.every > kMostSteps)
    return Invalid("the steps between exchanges must be from 1 to ", kMostSteps);
  if (compression.fragments < 1 || compression.fragments > kMostSteps)
    return Invalid("the number of fragments must be from 1 to ", kMostSteps);
  if (compression.delay < 0) return Invalid("the delay must be at least 0 steps");
  if (compression.alone < 0) return Invalid("the steps to take alone must be at least 0");
  if (std::isnan(compression.decay) || compression.decay < 0 || compression.decay > 1)
    return Invalid("the decay must be from 0 to 1, but is ", compression.decay);
  if (!compression.last) return Invalid("a codec is null");
  if (compression.last->rank() > 0 || compression.last->loss() == Codec::Loss::kUnbiased)
    return Invalid("the last exchange cannot use ", compression.last->Spec(), ". Try last=int4");
  return absl::OkStatus();
}

void AppendCodecs(absl::string_view name, const Direction& direction,
                  std::vector<std::string>& clauses) {
  for (const CodecRule& rule : direction.rules) {
    std::string selector = NormalizeSpec(rule.names);
    if (rule.min_size > 0) absl::StrAppend(&selector, ",size>=", rule.min_size);
    if (rule.max_size < CodecRule().max_size) absl::StrAppend(&selector, ",size<=", rule.max_size);
    clauses.push_back(
        absl::StrCat(name, "[", absl::StripPrefix(selector, "*,"), "]=", rule.codec->Spec()));
  }
  clauses.push_back(absl::StrCat(name, "=", direction.codec->Spec()));
  if (direction.feedback)
    clauses.push_back(absl::StrCat(name, "_feedback=", *direction.feedback ? "on" : "off"));
}

std::string SpecOfSettings(const Compression& all) {
  std::vector<std::string> clauses;
  if (all.dgc)
    clauses.push_back(absl::StrCat("preset=dgc,momentum=", NumberText(all.dgc->momentum),
                                   ",warmup=", all.dgc->warm_up_steps));
  AppendCodecs("up", all.up, clauses);
  AppendCodecs("down", all.down, clauses);
  if (all.send)
    clauses.emplace_back(*all.send == Compression::Send::kChange ? "send=change" : "send=gradient");
  if (all.memory) clauses.emplace_back("memory=on");
  if (all.downlink != Compression::Downlink::kGradient) {
    clauses.emplace_back(all.downlink == Compression::Downlink::kModel ? "downlink=model"
                                                                       : "downlink=models");
  }
  if (all.participation < 1)
    clauses.push_back(absl::StrCat("participation=", NumberText(all.participation)));
  if (all.average_from) clauses.push_back(absl::StrCat("average=", *all.average_from));
  if (all.every > 0) clauses.push_back(absl::StrCat("every=", all.every));
  if (all.fragments > 1) clauses.push_back(absl::StrCat("fragments=", all.fragments));
  if (all.delay > 0) clauses.push_back(absl::StrCat("delay=", all.delay));
  if (all.alone > 0) clauses.push_back(absl::StrCat("alone=", all.alone));
  if (all.decay < 1) clauses.push_back(absl::StrCat("decay=", NumberText(all.decay)));
  if (!all.pace) clauses.emplace_back("pace=off");
  if (all.overlap) clauses.emplace_back("overlap=on");
  if (all.last->loss() != Codec::Loss::kNone)
    clauses.push_back(absl::StrCat("last=", all.last->Spec()));
  return absl::StrJoin(clauses, "; ");
}

}  // namespace

bool CodecRule::Matches(absl::string_view name, int64_t size) const {
  return size >= min_size && size <= max_size &&
         MatchesPattern(NormalizeSpec(name), NormalizeSpec(names));
}

const Codec& Direction::For(absl::string_view name, int64_t size) const {
  for (const CodecRule& rule : rules) {
    if (rule.Matches(name, size)) return *rule.codec;
  }
  return *codec;
}

bool Direction::Any(absl::FunctionRef<bool(const Codec&)> test) const {
  return test(*codec) ||
         absl::c_any_of(rules, [&](const CodecRule& rule) { return test(*rule.codec); });
}

bool Direction::IsExact() const {
  return !Any([](const Codec& each) { return each.loss() != Codec::Loss::kNone; });
}

absl::Status Compression::Validate() const {
  GRADWIRE_RETURN_IF_ERROR(CheckTiming(*this));
  for (const Direction* direction : {&up, &down}) {
    GRADWIRE_RETURN_IF_ERROR(CheckCodecs(*direction));
    if (direction->feedback.value_or(send == Send::kChange)) {
      GRADWIRE_RETURN_IF_ERROR(
          RequireVariance("error feedback on an unbiased codec", *direction, true));
    }
  }
  if (memory) GRADWIRE_RETURN_IF_ERROR(RequireVariance("a memory", up, false));
  if (downlink != Downlink::kGradient) {
    GRADWIRE_RETURN_IF_ERROR(RequireVariance("a model downlink", down, false));
    if (down.feedback == true) return Invalid("a model downlink takes no error feedback");
  }
  if (std::isnan(participation) || participation <= 0 || participation > 1) {
    return Invalid("the participation must be above 0 and at most 1, but is ", participation);
  }
  if (average_from < 0 && average_from) return Invalid("averaging must start at step 0 or later");
  if (dgc) {
    if (std::isnan(dgc->momentum) || dgc->momentum < 0 || dgc->momentum >= 1)
      return Invalid("DGC's momentum must be at least 0 and below 1");
    if (dgc->warm_up_steps < 0) return Invalid("DGC's warm-up must be at least 0 steps");
    if (memory || up.feedback == false) return Invalid("DGC needs error feedback, and no memory");
    if (up.Any([](const Codec& codec) {
          return codec.loss() != Codec::Loss::kNone && !absl::StartsWith(codec.Spec(), "topk:");
        })) {
      return Invalid("DGC needs topk for its uplink");
    }
  }
  if (automatic && SpecOfSettings(*this) != SpecOfSettings({}))
    return Invalid("auto chooses every setting, and so takes no other");
  return absl::OkStatus();
}

std::string Compression::Spec() const { return automatic ? kAutoSpec : SpecOfSettings(*this); }

}  // namespace gradwire
