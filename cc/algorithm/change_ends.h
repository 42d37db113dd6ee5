// The two ends of change_algorithm.cc.

#ifndef GRADWIRE_CC_ALGORITHM_CHANGE_ENDS_H_
#define GRADWIRE_CC_ALGORITHM_CHANGE_ENDS_H_

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "cc/algorithm/parameter_shard_end.h"
#include "cc/algorithm/parameter_worker_end.h"

namespace gradwire {

// The worker's weights are the shards' plus all that it has not sent, so it needs no residual.
class ChangeWorkerEnd : public ParameterWorkerEnd {
 public:
  using ParameterWorkerEnd::ParameterWorkerEnd;

  void BeforeChange() override { KeepShared(); }
  bool CarriesWrites() const override { return has_shared(); }
  void Advance() override {}
  at::Tensor WantsOnHost() const override;
  bool Encode(const Input& input) override;
  void Depart() override;
  void MergeLate(std::vector<Assignment>& later) override;
  at::Tensor Adopt() override;

 protected:
  void Follow(const at::Tensor& shared, std::vector<Assignment>& later) override;

 private:
  bool HasDeparted() const { return state_.count(kStartedState) > 0; }
  // Whether arrays.h can work on the model's own tensor.
  bool IsArray() const;

  // Whether the last Encode was for the exchange that ends training.
  bool settles_ = false;
};

// It takes the mean of the changes for a gradient of the outer optimizer.
class ChangeShardEnd : public ParameterShardEnd {
 public:
  using ParameterShardEnd::ParameterShardEnd;

 protected:
  std::optional<double> Rate(const Commitment& commitment) const override;
  double Factor(const Commitment& commitment) const override;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_CHANGE_ENDS_H_
