// Why no small sum can be uncovered, where a threshold t is over half of a neighbourhood:
//
// - A member gives up one share for each owner, so nobody's seed and mask key can both be joined.
// - It gives up nothing until t of its neighbourhood have promised to keep its own mask key. The
//   rest are too few to give that key away.
// - It gives up a share of an owner's seed only with that owner's word that they are masked
// together.
//
// So whoever has lost its seed is still masked with t - 1 others, in masks that cannot be taken off
// but by adding those others' inputs.

#include "cc/privacy/masker.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/privacy/secure_random.h"

namespace gradwire {
namespace {

using Step = proto::MaskingStep;

// Five bytes in a message. Of two members that draw the same, one must leave the round.
constexpr int64_t kNames = int64_t{1} << 35;

template <class... Parts>
absl::Status Refusal(const Parts&... parts) {
  return absl::PermissionDeniedError(absl::StrCat(parts...));
}

// Letters open only if both ends have been told the same of each other.
std::string LetterKey(absl::string_view agreed, int64_t from, const proto::MaskingKeys& from_keys,
                      int64_t to, const proto::MaskingKeys& to_keys) {
  return KeyFor(agreed, absl::StrCat("letters from ", from, " to ", to, ":", from_keys.channel(),
                                     from_keys.mask(), to_keys.channel(), to_keys.mask()));
}

}  // namespace

int64_t NewName() {
  int64_t bits = 0;
  std::memcpy(&bits, SecureBytes(sizeof(bits)).data(), sizeof(bits));
  return bits & (kNames - 1);
}

bool IsName(int64_t name) { return name >= 0 && name < kNames; }

std::optional<Mask> PairMask(int64_t own, absl::string_view own_secret,
                             const proto::MaskingKeys& own_keys, int64_t other,
                             const proto::MaskingKeys& other_keys) {
  const std::optional<std::string> agreed = Agree(own_secret, own_keys.mask(), other_keys.mask());
  if (!agreed) return std::nullopt;
  return Mask{KeyFor(*agreed, "pair mask"), own > other};
}

absl::StatusOr<Step> Masker::Answer(const Step& prompt) {
  const int expected = std::exchange(next_stage_, -1);
  if (expected < 0 || prompt.stage() != expected || !Step::Stage_IsValid(expected))
    return Refusal("the server asks for a stage twice, or out of order");
  Step answer;
  answer.set_stage(prompt.stage());
  GRADWIRE_RETURN_IF_ERROR(Fill(prompt, answer));
  next_stage_ = expected + 1;
  return answer;
}

absl::StatusOr<Step> Masker::Hide(absl::Span<uint32_t> input, absl::string_view premise) {
  if (masks_.empty() || next_stage_ != Step::PROMISES)
    return Refusal("this is not the time for an input");
  AddMasks(std::exchange(masks_, {}), input);
  Step answer;
  answer.set_stage(Step::INPUT);
  WriteToAll(premise_ = premise, answer);
  return answer;
}

absl::Status Masker::Fill(const Step& prompt, Step& answer) {
  if (prompt.stage() == Step::KEYS) {
    keys_.set_channel(PublicKeyOf(channel_secret_ = SecureBytes(kSecretBytes)));
    keys_.set_mask(PublicKeyOf(mask_secret_ = SecureBytes(kSecretBytes)));
    keys_.set_seed_digest(SeedDigest(seed_ = SecureBytes(kSecretBytes)));
    (*answer.mutable_keys())[id_] = keys_;
    return absl::OkStatus();
  }
  if (prompt.stage() == Step::SHARES) {
    GRADWIRE_RETURN_IF_ERROR(Meet(prompt));
    Share(answer);
    return absl::OkStatus();
  }
  GRADWIRE_ASSIGN_OR_RETURN(const Letters letters, Read(prompt));
  if (prompt.stage() == Step::INPUT) return Keep(letters);
  if (prompt.stage() == Step::PROMISES) return Promise(letters, answer);
  for (const auto& [owner, held] : held_)
    (*answer.mutable_letters())[owner] =
        promised_.count(owner) > 0 ? held.seed_share : held.key_share;
  return absl::OkStatus();
}

absl::Status Masker::Meet(const Step& prompt) {
  threshold_ = prompt.threshold();
  const size_t size = prompt.keys().size() + 1;
  if (threshold_ < fewest_ || threshold_ < 2)
    return Refusal("the server could uncover a sum of ", threshold_,
                   " clients, and this one wants at least ", fewest_);
  if (2 * threshold_ <= size || threshold_ > size)
    return Refusal("a threshold must be a majority of the ", size, " in a neighbourhood, but is ",
                   threshold_);
  for (const auto& [id, keys] : prompt.keys()) {
    const std::optional<std::string> agreed =
        Agree(channel_secret_, keys_.channel(), keys.channel());
    std::optional<Mask> mask = PairMask(id_, mask_secret_, keys_, id, keys);
    if (!IsName(id) || id == id_ || !agreed || !mask)
      return Refusal("neighbour ", id, " has a bad name or a bad key");
    neighbours_[id] = {LetterKey(*agreed, id_, keys_, id, keys),
                       LetterKey(*agreed, id, keys, id_, keys_), *std::move(mask)};
  }
  return absl::OkStatus();
}

void Masker::Share(Step& answer) {
  std::vector<int64_t> holders = {id_};
  for (const auto& [id, unused] : neighbours_) holders.push_back(id);
  const Shares of_seed = SplitSecret(seed_, threshold_, holders);
  const Shares of_key = SplitSecret(mask_secret_, threshold_, holders);
  held_[id_] = {of_seed.at(id_), ""};
  for (const auto& [id, each] : neighbours_)
    (*answer.mutable_letters())[id] =
        Seal(each.out_key, Step::SHARES, of_seed.at(id) + of_key.at(id));
}

absl::Status Masker::Keep(const Letters& shares) {
  masks_ = {SeedMask(seed_)};
  for (const auto& [id, both] : shares) {
    if (both.size() != 2 * kShareBytes) return Refusal("neighbour ", id, " has sent no shares");
    held_[id] = {both.substr(0, kShareBytes), both.substr(kShareBytes)};
    masks_.push_back(neighbours_.at(id).mask);
  }
  return absl::OkStatus();
}

absl::Status Masker::Promise(const Letters& premises, Step& answer) {
  if (!masks_.empty()) return Refusal("the server goes on as if it had this client's input");
  promised_ = {id_};
  for (const auto& [id, premise] : premises) {
    if (premise != premise_)
      return Refusal("neighbour ", id, " was given another model, or other settings");
    promised_.insert(id);
  }
  WriteToAll("", answer);
  return absl::OkStatus();
}

void Masker::WriteToAll(absl::string_view text, Step& answer) const {
  for (const auto& [id, each] : neighbours_)
    (*answer.mutable_letters())[id] = Seal(each.out_key, answer.stage(), text);
}

absl::StatusOr<Masker::Letters> Masker::Read(const Step& prompt) {
  Letters letters;
  std::map<int64_t, Neighbour> writers;
  for (const auto& [id, letter] : prompt.letters()) {
    auto writer = neighbours_.extract(id);
    std::optional<std::string> text =
        writer ? Unseal(writer.mapped().in_key, prompt.stage() - 1, letter) : std::nullopt;
    if (!text) return Refusal("a letter is not from neighbour ", id, ", as the server says it is");
    letters[id] = *std::move(text);
    writers.insert(std::move(writer));
  }
  neighbours_ = std::move(writers);
  if (letters.size() + 1 < threshold_)
    return Refusal("only ", letters.size() + 1,
                   " of this client's neighbourhood are left, and it needs ", threshold_);
  return letters;
}

}  // namespace gradwire
