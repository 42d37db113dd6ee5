#ifndef GRADWIRE_CC_ALGORITHM_PARAMETER_SHARD_END_H_
#define GRADWIRE_CC_ALGORITHM_PARAMETER_SHARD_END_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "cc/algorithm/part_update.h"
#include "cc/algorithm/shard_end.h"
#include "cc/codec/decoding.h"
#include "cc/plan/plan.h"
#include "cc/tensor/reals.h"

namespace gradwire {

// A shard's end of one parameter's traffic. It takes the mean of the pushes for a gradient, runs
// the shards' optimizer, and keeps any average of the weights. Other algorithms override the
// reduction.
class ParameterShardEnd : public ShardEnd {
 public:
  using ShardEnd::ShardEnd;

  bool IsUsable(const DecodedSegment& pushed) const override;
  std::optional<double> Measure(const Commitment& commitment,
                                const PartState& state) const override;
  void Apply(const Commitment& commitment, absl::Span<PartState> parts) const override;
  void AfterWrite(PartState& state) const override;
  const char* Result(const PartState& state) const override;

 protected:
  // The learning rate, if the parameter trains in this step.
  virtual std::optional<double> Rate(const Commitment& commitment) const;
  // What the sum of the pushes is multiplied by.
  virtual double Factor(const Commitment& commitment) const;
  // Makes a gradient of `sum`, in place, and returns what that is to be multiplied by.
  virtual double Reduce(const Commitment& commitment, Reals /*sum*/, PartState& /*state*/) const {
    return Factor(commitment);
  }
  // Whether Reduce leaves the sum as it is, so that one pass over the pushes can make a step.
  virtual bool ReducesBySum() const { return true; }

  // Its optimizer multiplies the gradients by `factor`, and by any factor that clips them.
  PartUpdate UpdateFor(const Commitment& commitment, double rate, double factor) const;

  // Follows each update of a part's weights, and each decision that concerns the part.
  void Average(const Commitment& commitment, PartState& state) const;
  void Conclude(const Commitment& commitment, bool stepped, PartState& state) const;

 private:
  void ApplyToPart(const Commitment& commitment, std::optional<double> rate,
                   PartState& state) const;
  void StepWhole(const Commitment& commitment, double rate, absl::Span<PartState> parts) const;
  void Step(const Commitment& commitment, double rate, double factor,
            absl::Span<const Reals> gradients, PartState& state) const;
  void Settle(const Commitment& commitment, Reals sum, PartState& state) const;
};

// Has `update` change a part's weights in place, and sets the downlink that tells the workers.
void UpdateAndSend(const Plan& plan, const Commitment& commitment, PartState& state,
                   absl::FunctionRef<void(Reals weights)> update);

// Moves a part's weights by what the last exchange's codec makes of `change`, and sends that.
void SendLast(const Plan& plan, Reals change, PartState& state);

// Call it once the workers are to have the weights themselves.
void ForgetKnown(PartState& state);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_PARAMETER_SHARD_END_H_
