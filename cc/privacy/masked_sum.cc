#include "cc/privacy/masked_sum.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/privacy/masker.h"
#include "cc/privacy/secure_random.h"

namespace gradwire {
namespace {

using Step = proto::MaskingStep;

constexpr size_t kMostLetterBytes = 128;

// Otherwise one member's bad key would make all its neighbours refuse.
bool IsGoodKey(absl::string_view key) {
  static const absl::NoDestructor<std::string> secret(SecureBytes(kSecretBytes));
  static const absl::NoDestructor<std::string> own(PublicKeyOf(*secret));
  return Agree(*secret, *own, key).has_value();
}

// The cord's chunks need not end with a word.
void AddWords(const absl::Cord& input, absl::Span<uint32_t> sum) {
  std::array<uint32_t, 2048> words{};
  absl::Cord::CharIterator next = input.char_begin();
  for (size_t first = 0; first < sum.size(); first += words.size()) {
    const size_t size = std::min(words.size(), sum.size() - first);
    char* to = reinterpret_cast<char*>(words.data());
    const absl::Cord part = absl::Cord::AdvanceAndRead(&next, size * sizeof(uint32_t));
    for (const absl::string_view chunk : part.Chunks()) to = absl::c_copy(chunk, to);
#pragma omp simd
    for (size_t i = 0; i < size; ++i) sum[first + i] += words[i];
  }
}

}  // namespace

absl::StatusOr<NamedKeys> KeysIn(const Step& answer) {
  if (answer.keys().size() != 1) return Invalid("its keys are missing");
  const auto& [name, keys] = *answer.keys().begin();
  if (!IsName(name) || keys.ByteSizeLong() > 4 * kSecretBytes || !IsGoodKey(keys.channel()) ||
      !IsGoodKey(keys.mask()))
    return Invalid("its name or its keys are bad");
  return NamedKeys(name, keys);
}

MaskedSum::MaskedSum(const Ring& ring, size_t neighbours, size_t fewest, size_t words)
    : words_(words), awaited_(ring.size()) {
  const size_t size = std::min(neighbours + 1, ring.size());
  threshold_ = std::max(fewest, size / 2 + 1);
  for (size_t place = 0; place < ring.size(); ++place) {
    Member& member = members_[ring[place].first];
    member.keys = ring[place].second;
    for (size_t i = 0; i < size; ++i) {
      if (i != size / 2)
        member.neighbours.push_back(ring[(place + ring.size() + i - size / 2) % ring.size()].first);
    }
  }
}

std::vector<int64_t> MaskedSum::Awaited() const {
  std::vector<int64_t> ids;
  for (const auto& [id, member] : members_) {
    if (member.is_awaited) ids.push_back(id);
  }
  return ids;
}

bool MaskedSum::CanSpareTheRest() const {
  return !AwaitsAny() || absl::c_all_of(members_, [&](const auto& each) {
    const Member& member = each.second;
    const size_t inputs = member.next_inbox.size() + (member.answered == Step::INPUT ? 1 : 0);
    return member.answered < Step::SHARES ||
           inputs >= threshold_ + (member.neighbours.size() + 1 - threshold_) / 4;
  });
}

Step MaskedSum::PromptFor(int64_t member) const {
  const Member& own = members_.at(member);
  Step prompt;
  prompt.set_stage(stage_);
  prompt.set_threshold(threshold_);
  prompt.mutable_letters()->insert(own.inbox.begin(), own.inbox.end());
  if (stage_ != Step::SHARES) return prompt;
  for (const int64_t id : own.neighbours) {
    (*prompt.mutable_keys())[id] = members_.at(id).keys;
    (*prompt.mutable_keys())[id].clear_seed_digest();
  }
  return prompt;
}

std::vector<int64_t> MaskedSum::Addressees(int64_t id, const Member& member) const {
  std::vector<int64_t> ids;
  for (const int64_t each : member.neighbours) {
    if (stage_ == Step::SHARES ||
        (stage_ == Step::UNMASK ? members_.at(each).answered >= Step::SHARES
                                : member.inbox.count(each) > 0))
      ids.push_back(each);
  }
  if (stage_ == Step::UNMASK) ids.push_back(id);
  return ids;
}

absl::Status MaskedSum::Take(int64_t member, const Step& answer, const absl::Cord& input) {
  Member& own = members_.at(member);
  const std::vector<int64_t> addressees = Addressees(member, own);
  const auto has_letter = [&](int64_t id) {
    return answer.letters().contains(id) && answer.letters().at(id).size() <= kMostLetterBytes;
  };
  if (!own.is_awaited || answer.stage() != stage_ || answer.letters().size() != addressees.size() ||
      !absl::c_all_of(addressees, has_letter))
    return Invalid("it does not have one letter for each neighbour at this stage");
  if (const size_t bytes = stage_ == Step::INPUT ? words_ * sizeof(uint32_t) : 0;
      input.size() != bytes)
    return Invalid("it has ", input.size(), " masked bytes, and should have ", bytes);
  if (stage_ == Step::INPUT) {
    sum_.resize(words_);
    AddWords(input, absl::MakeSpan(sum_));
    ++inputs_;
  }
  for (const auto& [id, letter] : answer.letters()) {
    Member& other = members_.at(id);
    if (stage_ != Step::UNMASK) {
      other.next_inbox[member] = letter;
    } else if (other.shares.size() < threshold_) {
      other.shares[member] = letter;
    }
  }
  own.answered = stage_;
  Drop(member);
  return absl::OkStatus();
}

void MaskedSum::Drop(int64_t member) {
  Member& own = members_.at(member);
  if (std::exchange(own.is_awaited, false)) --awaited_;
  own.inbox.clear();
}

void MaskedSum::Advance() {
  awaited_ = 0;
  for (auto& [id, member] : members_) {
    member.inbox = std::exchange(member.next_inbox, {});
    // One with too few neighbours left would refuse.
    member.is_awaited = member.answered == stage_ && member.inbox.size() + 1 >= threshold_;
    awaited_ += member.is_awaited ? 1 : 0;
  }
  stage_ = static_cast<Step::Stage>(stage_ + 1);
}

absl::StatusOr<std::vector<Mask>> MaskedSum::MasksToUndo(int64_t id, const Member& member) const {
  std::vector<Mask> masks;
  const auto gave_input = [&](int64_t each) { return members_.at(each).answered >= Step::INPUT; };
  if (member.answered < Step::SHARES ||
      (!gave_input(id) && absl::c_none_of(member.neighbours, gave_input)))
    return masks;
  if (member.shares.size() < threshold_) {
    return absl::UnavailableError(absl::StrCat("too many have dropped out, since ", threshold_,
                                               " of each neighbourhood must stay to the end"));
  }
  const std::optional<std::string> secret = JoinShares(member.shares);
  if (!secret || (gave_input(id) ? SeedDigest(*secret) != member.keys.seed_digest()
                                 : PublicKeyOf(*secret) != member.keys.mask()))
    return absl::DataLossError("a share of some client's secret is wrong");
  if (gave_input(id)) return std::vector<Mask>{{SeedMask(*secret).key, /*is_subtracted=*/true}};
  // What it would have added cancels what its neighbours did.
  for (const int64_t other : member.neighbours) {
    if (!gave_input(other)) continue;
    std::optional<Mask> mask = PairMask(id, *secret, member.keys, other, members_.at(other).keys);
    if (!mask) return absl::DataLossError("a client's key is bad");
    masks.push_back(*std::move(mask));
  }
  return masks;
}

absl::StatusOr<std::vector<uint32_t>> MaskedSum::Unmask() {
  if (!HasEnoughInputs()) {
    return absl::UnavailableError(absl::StrCat("only ", inputs_, " of its ", members_.size(),
                                               " clients replied, and it needs ", threshold_));
  }
  std::vector<Mask> masks;
  for (const auto& [id, member] : members_) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::vector<Mask> own, MasksToUndo(id, member));
    masks.insert(masks.end(), own.begin(), own.end());
  }
  // More streams than this at once would not stay in the cache.
  constexpr size_t kMasksAtOnce = 64;
  for (size_t first = 0; first < masks.size(); first += kMasksAtOnce)
    AddMasks(absl::MakeSpan(masks).subspan(first, kMasksAtOnce), absl::MakeSpan(sum_));
  return std::move(sum_);
}

}  // namespace gradwire
