#ifndef GRADWIRE_CC_LOCAL_LOCAL_H_
#define GRADWIRE_CC_LOCAL_LOCAL_H_

#include <cstddef>
#include <deque>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/local/fused_shard.h"
#include "cc/local/push.h"
#include "cc/local/replicas.h"
#include "cc/local/tie_finder.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/rules.h"
#include "cc/table/row_set.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

// One parameter's part in a step.
struct ParameterStep {
  ParameterId id = 0;
  double rate = 0;
  // The replicas, on any devices. The first is the parameter's value.
  TensorSpan weights;
  // If empty, the replicas' `.grad` are used; where there is none, zeros.
  TensorSpan gradients;
};

// One process's side of a step. It reduces the gradients of each parameter's replicas, has the
// parameter updated, and gives the result to every replica. It has the optimizer's state, and so
// may outlive a Run, but it holds none of the program's tensors between steps.
// Not safe for concurrent use.
class Local {
 public:
  // Updates the weights of a push, unless it returns an error or a gradient that is not finite.
  using Updater = absl::FunctionRef<absl::StatusOr<StepResult>(Push push)>;

  // Returns InvalidArgument if a setting of `optimizer` is out of range.
  static absl::StatusOr<std::shared_ptr<Local>> Create(const Optimizer& optimizer);
  // `optimizer` must be valid.
  explicit Local(const Optimizer& optimizer) : shard_(optimizer) {}

  // Has the parameters' names and state.
  FusedShard& shard() { return shard_; }
  const FusedShard& shard() const { return shard_; }

  // Gives the parameters of a whole model their rules, and returns those. The first recipe must be
  // of this one's optimizer. It fails as FindRules does.
  absl::StatusOr<std::vector<ParameterRule>> Follow(absl::Span<const Recipe> recipes,
                                                    absl::Span<const ParameterId> ids,
                                                    absl::Span<const ParameterFacts> parameters);
  // Whether there were several recipes, whose steps are each of their own parameters.
  bool takes_turns() const { return takes_turns_; }

  // Updates `parameters` in the fused pass, and zeroes their replicas' `.grad`. Parameters that are
  // the same view of the same memory are updated once, as the first of them. Bad input gives
  // InvalidArgument, naming the parameter, and changes nothing.
  absl::StatusOr<StepResult> Step(absl::Span<const ParameterStep> parameters,
                                  const StepOptions& options);
  // Whether that call got as far as changing weights or state. If it also failed, they may be those
  // of no step.
  bool has_committed() const { return committed_; }

  // The same through `updater`. One that `fuses` takes every replica, as FusedShard does. Any other
  // is given one gradient and one weight for each parameter, or every weight of one that has rows.
  absl::StatusOr<StepResult> Step(absl::Span<const ParameterStep> parameters,
                                  const StepOptions& options, bool fuses, Updater updater);

 private:
  absl::Status Gather(absl::Span<const ParameterStep> parameters, Clearing clearing);
  bool SeparateGradients(size_t parameters);
  absl::Status MergeTies(absl::Span<const ParameterStep> parameters);
  absl::Status Reduce(absl::Span<const ParameterStep> parameters, bool can_fuse);

  FusedShard shard_;
  bool takes_turns_ = false;
  bool committed_ = false;

  // Room for a step, kept so that the next allocates nothing.
  std::vector<Replicas> replicas_;
  std::vector<Replicas*> unfused_;
  // Those that are updated by rows, with their gradients.
  std::deque<std::pair<const Replicas*, RowSet>> by_rows_;
  std::vector<ParameterPush> pushes_;
  TieFinder ties_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_LOCAL_H_
