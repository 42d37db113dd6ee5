#ifndef GRADWIRE_CC_LOCAL_FUSED_SHARD_H_
#define GRADWIRE_CC_LOCAL_FUSED_SHARD_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/device/pinned.h"
#include "cc/local/push.h"
#include "cc/local/table_pass.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/parameter_state.h"
#include "cc/optim/passes.h"
#include "cc/optim/rules.h"
#include "cc/optim/update.h"
#include "cc/tensor/square_sums.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// The shard of a worker that trains alone. It holds optimizer state, and updates
// the worker's own tensors in one pass. Like Shard it applies steps in two phases
// and holds no schedule. It keeps no pushed tensor once a step is over.
// Not safe for concurrent use.
class FusedShard {
 public:
  // `optimizer` must be valid.
  explicit FusedShard(const Optimizer& optimizer) : usual_(PassesFor(optimizer)) {}

  // That of a parameter with no rule. Every other must have its `rescale` and `begin_count`.
  const Optimizer& optimizer() const { return usual_.optimizer(); }

  // Adds a parameter. Its first step fixes its shape and type, and makes its
  // state. Returns AlreadyExists if the name is taken.
  absl::StatusOr<ParameterId> Declare(std::string name);

  const std::string& NameOf(ParameterId id) const { return slots_.at(id).name; }
  // Returns NotFound unless a parameter has this id.
  absl::Status CheckId(ParameterId id) const;

  // A parameter that has any state keeps the optimizer which made that.
  void SetRule(ParameterId id, const ParameterRule& rule);
  const Optimizer& OptimizerOf(ParameterId id) const { return slots_[id].passes->optimizer(); }
  double RateScaleOf(ParameterId id) const { return slots_[id].rate_scale; }
  const std::string& CodecOf(ParameterId id) const { return slots_[id].codec; }

  // Whether it sums, writes and clears every replica of `update` by itself. Throws as KernelPass
  // does.
  bool Fuses(ParameterId id, const Update& update) { return slots_[id].passes->Fuses(update); }

  // Whether it updates this parameter by rows, and so must be given those of its gradient.
  bool TakesRows(ParameterId id, const at::Tensor& weight) const;

  // As in TablePass.
  uint64_t owner() const { return tables_.owner(); }

  // Checks `push` and stages it, in place of any staged before. Changes no weight or state. Each
  // update must be one that it Fuses, that AtenPass takes or that has rows, and its tensors must
  // stay as they are until Commit returns.
  absl::StatusOr<StepResult> Prepare(Push push, const StepOptions& options);

  // Applies what is staged, clipped as Prepare has said. Returns
  // FailedPrecondition if nothing is staged. Otherwise it fails only if a device
  // does, or if the memory that Prepare found free is gone. The step may then be
  // applied in part. `pace` is what the push's rates have been multiplied by; see optim/pace.h.
  absl::Status Commit(double pace = 1);

  // Forgets what is staged.
  void Abort();

  // As in ParameterState. There is nothing before a parameter's first step.
  TensorMap GetState(ParameterId id) const { return slots_[id].state.Named(OptimizerOf(id)); }
  absl::Status CheckState(ParameterId id, const at::Tensor& weight, const TensorMap& state) const {
    return ParameterState::Check(OptimizerOf(id), weight, state);
  }

  // Takes over `state`, which CheckState has accepted, in place of any before.
  void SetState(ParameterId id, const at::Tensor& weight, const TensorMap& state) {
    slots_[id].state = {OptimizerOf(id), weight, state};
  }

 private:
  struct Slot {
    std::string name;
    Passes* passes;
    double rate_scale = 1;
    std::string codec;
    ParameterState state;
    // The last call of Prepare that named this parameter.
    int64_t last_push = 0;
  };

  Passes& PassesFor(const Optimizer& optimizer);
  absl::Status Check(const Update& update, const Slot& slot) const;
  absl::StatusOr<bool> Stage(const Update& update, Slot& slot, const StepOptions& options,
                             size_t position);
  std::vector<SquareSums::Started> StartKernelSums();
  StepResult MeasureOnHost(Push push, const StepOptions& options);
  StepResult MeasureOnDevices(Push push, const StepOptions& options);

  // By the optimizer's message.
  std::map<std::string, Passes> passes_;
  Passes& usual_;
  std::vector<Slot> slots_;
  absl::flat_hash_set<std::string> names_;
  int64_t pushes_ = 0;
  std::optional<int64_t> staged_count_;
  // Clipping is in one or the other.
  double staged_factor_ = 1;
  Gate staged_gate_;
  Resident limits_;
  SquareSums squares_;
  TablePass tables_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_FUSED_SHARD_H_
