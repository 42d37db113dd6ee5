#ifndef GRADWIRE_CC_LOCAL_FUSED_SHARD_H_
#define GRADWIRE_CC_LOCAL_FUSED_SHARD_H_

#include <ATen/core/DimVector.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/device/pinned.h"
#include "cc/local/push.h"
#include "cc/optim/aten_pass.h"
#include "cc/optim/kernel_pass.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/simd_pass.h"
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
  explicit FusedShard(const Optimizer& optimizer)
      : optimizer_(optimizer),
        state_names_(optimizer.State()),
        kernel_(optimizer),
        aten_(optimizer) {}

  const Optimizer& optimizer() const { return optimizer_; }

  // Adds a parameter. Its first step fixes its shape and type, and makes its
  // state. Returns AlreadyExists if the name is taken.
  absl::StatusOr<ParameterId> Declare(std::string name);

  const std::string& NameOf(ParameterId id) const { return slots_.at(id).name; }
  // Returns NotFound unless a parameter has this id.
  absl::Status CheckId(ParameterId id) const;

  // Whether it sums, writes and clears every replica of `update` by itself. Throws as KernelPass
  // does.
  bool Fuses(const Update& update) { return SimdPass::Takes(update) || kernel_.Takes(update); }

  // Checks `push` and stages it, in place of any staged before. Changes no weight or state. Each
  // update must be one that it Fuses or that AtenPass takes, and its tensors must stay as they are
  // until Commit returns.
  absl::StatusOr<StepResult> Prepare(Push push, const StepOptions& options);

  // Applies what is staged, clipped as Prepare has said. Returns
  // FailedPrecondition if nothing is staged. Otherwise it fails only if a device
  // does, or if the memory that Prepare found free is gone. The step may then be
  // applied in part.
  absl::Status Commit();

  // Forgets what is staged.
  void Abort();

  // Returns a parameter's state, by the names in Optimizer::State and "master".
  // These are the live tensors. There are none before its first step.
  TensorMap GetState(ParameterId id) const;

  // Returns InvalidArgument unless `state` is empty, or is what GetState would
  // return for a parameter like `weight`.
  absl::Status CheckState(const at::Tensor& weight, const TensorMap& state) const;

  // Takes over `state`, which CheckState has accepted, in place of any before.
  void SetState(ParameterId id, const at::Tensor& weight, const TensorMap& state);

 private:
  struct Slot {
    std::string name;
    // Unset until the first step.
    std::optional<at::ScalarType> type;
    at::DimVector shape;
    std::optional<at::Device> device;
    std::vector<at::Tensor> state;
    // The state's memory, if it is float32 on the host. Kept here so that a step
    // need not read the tensors' headers, which are seldom in the cache.
    absl::InlinedVector<float*, 3> floats;
    // The float32 copy of a narrower weight.
    at::Tensor master;
    // The last call of Prepare that named this parameter.
    int64_t last_push = 0;
  };

  absl::Status Check(const Update& update, const Slot& slot);
  void PlaceState(const at::Tensor& weight, Slot& slot) const;
  StepResult MeasureOnHost(Push push, std::optional<double> max_norm);
  StepResult MeasureOnDevices(Push push, const StepOptions& options);

  const Optimizer optimizer_;
  const std::vector<absl::string_view> state_names_;
  std::vector<Slot> slots_;
  absl::flat_hash_set<std::string> names_;
  int64_t pushes_ = 0;
  std::optional<int64_t> staged_count_;
  // Clipping is in one or the other.
  double staged_factor_ = 1;
  Gate staged_gate_;
  Resident limits_;
  SquareSums squares_;
  SimdPass simd_;
  KernelPass kernel_;
  AtenPass aten_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_FUSED_SHARD_H_
