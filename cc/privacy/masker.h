#ifndef GRADWIRE_CC_PRIVACY_MASKER_H_
#define GRADWIRE_CC_PRIVACY_MASKER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/privacy/ciphers.h"
#include "cc/privacy/shamir.h"
#include "proto/masking.pb.h"

namespace gradwire {

// Members know each other only by names that they draw for one sum, so that none learns who else
// takes part.
int64_t NewName();
bool IsName(int64_t name);

// The mask that `own` adds for a neighbour, who subtracts it. Nothing if that one's key is bad.
std::optional<Mask> PairMask(int64_t own, absl::string_view own_secret,
                             const proto::MaskingKeys& own_keys, int64_t other,
                             const proto::MaskingKeys& other_keys);

// What a member's seed gives.
inline Mask SeedMask(absl::string_view seed) { return {KeyFor(seed, "own mask")}; }
inline std::string SeedDigest(absl::string_view seed) { return KeyFor(seed, "digest"); }

// One member's part in one secure sum. It trusts the server only to pass on its neighbours' true
// keys. Whatever else that says, it can uncover no sum that has this member's input and fewer than
// `fewest` in all. Not safe for concurrent use.
class Masker {
 public:
  Masker(int64_t id, size_t fewest) : id_(id), fewest_(fewest) {}

  // Answers each stage once, in order. PermissionDenied says why it refuses, and it then refuses
  // all that follows.
  absl::StatusOr<proto::MaskingStep> Answer(const proto::MaskingStep& prompt);

  // Masks the input, once, after the prompt of INPUT. Returns the true answer to that stage.
  // `premise` is a digest of what the input was made from. Neighbours go on only if theirs is the
  // same, or the server could have all inputs but one come out as zeros.
  absl::StatusOr<proto::MaskingStep> Hide(absl::Span<uint32_t> input, absl::string_view premise);

 private:
  struct Neighbour {
    // For letters to it, and from it.
    std::string out_key;
    std::string in_key;
    Mask mask;
  };
  struct Held {
    std::string seed_share;
    std::string key_share;
  };
  using Letters = std::map<int64_t, std::string>;

  absl::Status Fill(const proto::MaskingStep& prompt, proto::MaskingStep& answer);
  absl::Status Meet(const proto::MaskingStep& prompt);
  void Share(proto::MaskingStep& answer);
  absl::Status Keep(const Letters& shares);
  absl::Status Promise(const Letters& premises, proto::MaskingStep& answer);
  void WriteToAll(absl::string_view text, proto::MaskingStep& answer) const;
  // Those who have written are from then on the only ones that may.
  absl::StatusOr<Letters> Read(const proto::MaskingStep& prompt);

  const int64_t id_;
  const size_t fewest_;
  std::string channel_secret_;
  std::string mask_secret_;
  std::string seed_;
  proto::MaskingKeys keys_;

  // Negative after a refusal.
  int next_stage_ = proto::MaskingStep::KEYS;
  size_t threshold_ = 0;
  std::map<int64_t, Neighbour> neighbours_;
  // By owner, this member too.
  std::map<int64_t, Held> held_;
  std::vector<Mask> masks_;
  std::string premise_;
  // The owners of which only the seed may be given up.
  std::set<int64_t> promised_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_PRIVACY_MASKER_H_
