#ifndef GRADWIRE_CC_WORKER_WORKER_H_
#define GRADWIRE_CC_WORKER_WORKER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/optim/optimizer.h"
#include "cc/server/push.h"
#include "cc/worker/link.h"
#include "cc/worker/replicas.h"
#include "cc/worker/tie_finder.h"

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

// Reduces the gradients of each parameter's replicas, has a shard update the
// parameter, and gives the result to every replica. It holds no tensor between
// steps. ParameterServer is the simpler face for a C++ training loop.
// Not safe for concurrent use.
class Worker {
 public:
  // Returns a worker with a shard of its own in the same memory, or
  // InvalidArgument if a setting of `optimizer` is out of range.
  static absl::StatusOr<std::unique_ptr<Worker>> CreateLocal(const Optimizer& optimizer);

  explicit Worker(std::unique_ptr<Link> link);

  // Adds a parameter. Returns AlreadyExists if the name is taken.
  absl::StatusOr<ParameterId> Declare(std::string name);

  // Applies update number `count` to `parameters`, and zeroes their replicas'
  // `.grad`. Parameters that are the same view of the same memory are updated
  // once, as the first of them. Bad input gives InvalidArgument, naming the
  // parameter, and changes nothing.
  absl::Status Step(absl::Span<const ParameterStep> parameters, int64_t count);

 private:
  absl::Status Gather(absl::Span<const ParameterStep> parameters);
  absl::Status MergeTies(absl::Span<const ParameterStep> parameters);
  absl::Status Exchange(absl::Span<const ParameterStep> parameters, int64_t count);

  const std::unique_ptr<Link> link_;
  std::vector<std::string> names_;

  // Room for a step, kept so that the next allocates nothing.
  std::vector<Replicas> replicas_;
  std::vector<Replicas*> unfused_;
  std::vector<ParameterPush> pushes_;
  TieFinder ties_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_WORKER_H_
