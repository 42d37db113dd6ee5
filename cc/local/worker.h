#ifndef GRADWIRE_CC_LOCAL_WORKER_H_
#define GRADWIRE_CC_LOCAL_WORKER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/local/fused_updater.h"
#include "cc/local/push.h"
#include "cc/local/replicas.h"
#include "cc/local/tie_finder.h"
#include "cc/local/updater.h"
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

// What one Worker::Step does besides the update.
struct StepOptions {
  // Scales the gradients so that their norm, all together, is at most this.
  std::optional<double> clip_global_norm;
  // Looks for NaNs and infinities. Clipping does so anyway.
  bool check_finite = false;
  // Stops once the gradients have been measured, for a caller that updates the
  // weights by itself.
  bool measure_only = false;
  // Takes the place of the worker's own shard.
  Updater* updater = nullptr;
  // As in RunOptions.
  bool release_gradients = false;
  // As in Push.
  const NotFinite* spoiled = nullptr;
};

// What a step found, and whether it was applied.
struct StepResult {
  // After the optimizer's rescaling and before clipping, if it was measured.
  std::optional<double> gradient_norm;
  // What clipping multiplied the gradients by.
  double clip_factor = 1;
  // A parameter whose gradient is not finite. If there is one, the step has only
  // zeroed the gradients.
  std::optional<NotFinite> not_finite;

  // The rest is for a Run that exchanges. Every worker must now save a checkpoint.
  bool save_now = false;
  // The step was not applied: the worker had to join its job again.
  bool interrupted = false;
};

// Reduces the gradients of each parameter's replicas, has a shard update the
// parameter, and gives the result to every replica. It holds no tensor between
// steps. ParameterServer is the simpler face for a C++ training loop.
// Not safe for concurrent use.
class Worker {
 public:
  explicit Worker(std::unique_ptr<FusedUpdater> local);

  // Adds a parameter. Returns AlreadyExists if the name is taken.
  absl::StatusOr<ParameterId> Declare(std::string name);

  // Applies update number `count` to `parameters`, and zeroes their replicas'
  // `.grad`. Parameters that are the same view of the same memory are updated
  // once, as the first of them. Bad input gives InvalidArgument, naming the
  // parameter, and changes nothing.
  absl::StatusOr<StepResult> Step(absl::Span<const ParameterStep> parameters, int64_t count,
                                  const StepOptions& options = {});

  // Whether the last step got as far as changing weights or state. If it also
  // failed, they may be those of no step.
  bool has_committed() const { return committed_; }

 private:
  absl::Status Gather(absl::Span<const ParameterStep> parameters, bool release);
  bool SeparateGradients(size_t parameters);
  absl::Status MergeTies(absl::Span<const ParameterStep> parameters);
  void Reduce(absl::Span<const ParameterStep> parameters, bool can_fuse);
  absl::StatusOr<StepResult> Apply(Updater& updater, int64_t count, const StepOptions& options);

  const std::unique_ptr<FusedUpdater> local_;
  std::vector<std::string> names_;
  bool committed_ = false;

  // Room for a step, kept so that the next allocates nothing.
  std::vector<Replicas> replicas_;
  std::vector<Replicas*> unfused_;
  std::vector<ParameterPush> pushes_;
  TieFinder ties_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_WORKER_H_
