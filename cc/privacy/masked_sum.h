#ifndef GRADWIRE_CC_PRIVACY_MASKED_SUM_H_
#define GRADWIRE_CC_PRIVACY_MASKED_SUM_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "cc/privacy/ciphers.h"
#include "cc/privacy/shamir.h"
#include "proto/masking.pb.h"

namespace gradwire {

// A member's name, and its keys.
using NamedKeys = std::pair<int64_t, proto::MaskingKeys>;

// Returns InvalidArgument unless the answer to KEYS has one member's good keys.
absl::StatusOr<NamedKeys> KeysIn(const proto::MaskingStep& answer);

// The server's side of one secure sum (SecAgg+, of Bell et al.), from the stage SHARES on. It adds
// up its members' masked inputs modulo 2^32, and then takes the masks off. Its cost for a member
// does not depend on how many there are. It has no clock. Not safe for concurrent use.
class MaskedSum {
 public:
  using Ring = std::vector<NamedKeys>;

  // Each member's neighbours are the nearest in the ring, of which there are an even number, or
  // else all the others. Neither the ring nor a neighbourhood may be smaller than `fewest`.
  MaskedSum(const Ring& ring, size_t neighbours, size_t fewest, size_t words);

  proto::MaskingStep::Stage stage() const { return stage_; }
  size_t words() const { return words_; }

  // The members that have yet to answer at this stage.
  std::vector<int64_t> Awaited() const;
  bool Awaits(int64_t member) const { return members_.at(member).is_awaited; }
  bool AwaitsAny() const { return awaited_ > 0; }
  size_t inputs() const { return inputs_; }
  bool HasEnoughInputs() const { return inputs_ >= threshold_; }

  // At INPUT: whether each neighbourhood has its threshold of inputs, and a few to spare.
  bool CanSpareTheRest() const;

  proto::MaskingStep PromptFor(int64_t member) const;

  // Takes the answer of a member that is awaited, and at the stage INPUT its masked words.
  // InvalidArgument refuses it, and changes nothing.
  absl::Status Take(int64_t member, const proto::MaskingStep& answer, const absl::Cord& input = {});

  // Awaits the member no more.
  void Drop(int64_t member);

  // Goes on to the next stage, without those that have not answered.
  void Advance();

  // Once UNMASK is over, returns the sum of all the inputs that were taken, or why it cannot.
  absl::StatusOr<std::vector<uint32_t>> Unmask();

 private:
  using Letters = std::map<int64_t, std::string>;

  struct Member {
    proto::MaskingKeys keys;
    std::vector<int64_t> neighbours;
    bool is_awaited = true;
    // The last stage that it has answered.
    proto::MaskingStep::Stage answered = proto::MaskingStep::KEYS;
    // By writer: those of this stage's prompt, and of the next.
    Letters inbox;
    Letters next_inbox;
    // Of its seed or, if it gave no input, of its mask key.
    Shares shares;
  };

  std::vector<int64_t> Addressees(int64_t id, const Member& member) const;
  absl::StatusOr<std::vector<Mask>> MasksToUndo(int64_t id, const Member& member) const;

  const size_t words_;
  size_t threshold_;
  std::map<int64_t, Member> members_;
  proto::MaskingStep::Stage stage_ = proto::MaskingStep::SHARES;
  size_t awaited_;
  size_t inputs_ = 0;
  std::vector<uint32_t> sum_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_PRIVACY_MASKED_SUM_H_
