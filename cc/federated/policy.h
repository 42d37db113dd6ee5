#ifndef GRADWIRE_CC_FEDERATED_POLICY_H_
#define GRADWIRE_CC_FEDERATED_POLICY_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/federated/round.h"
#include "cc/federated/round_context.h"
#include "proto/federated.pb.h"

namespace gradwire {

// Decides who is drawn for a round, and whether its sums may move the model. Not safe for
// concurrent use.
class Policy {
 public:
  virtual ~Policy() = default;

  // Takes the state of the checkpoint that the server resumes from, or null if there is none.
  virtual absl::Status Resume(const proto::FederationState* state) = 0;
  virtual void Save(proto::FederationState& /*state*/) const {}

  // Whether it allows no more rounds.
  virtual bool IsSpent() const { return false; }

  // Returns why no round can begin.
  virtual absl::Status CheckReady(bool /*is_simulated*/) const { return absl::OkStatus(); }

  // How many real clients must have shown up before a draw.
  virtual int64_t Audience() const { return 0; }

  // Fills in who takes part, and on what terms.
  virtual void Plan(int64_t attempt, Round::Start& start) const = 0;

  // Returns whether the model's sums, which it may have changed, are to be applied.
  virtual absl::StatusOr<bool> Conclude(int64_t round, const Round::Tally& tally) = 0;
};

// Draws from the seed, and applies a round that has its quorum.
std::unique_ptr<Policy> NewSeededPolicy(const RoundContext& context);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_POLICY_H_
