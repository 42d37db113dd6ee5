#ifndef GRADWIRE_CC_WORKER_JOB_CHECKPOINTS_H_
#define GRADWIRE_CC_WORKER_JOB_CHECKPOINTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "cc/base/env.h"
#include "cc/checkpoint/background_writer.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/client/client.h"
#include "cc/client/exchange.h"
#include "cc/local/fused_shard.h"
#include "cc/local/model_tensor.h"
#include "cc/local/step_boundary.h"
#include "cc/plan/plan.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/run_options.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// The checkpoints that the workers of a job write and read together, in a folder
// that they share. Every worker calls the same functions in the same order.
// Not safe for concurrent use.
class JobCheckpoints {
 public:
  // One worker in one session. All of it must outlive the call that it is given to.
  struct Worker {
    int rank;
    const std::shared_ptr<const Plan>& plan;
    const std::shared_ptr<Client>& client;
    Exchange& exchange;
    FusedShard& shard;
    StepBoundary& boundary;
    // As in Run::Attach.
    TensorMap& attached;
  };

  struct Restored {
    proto::RunState run;
    TensorMap random;
    // If so, this worker has given the shards its share of their state. If not, it
    // has the model and its Local the optimizer's state, as if it trained alone.
    bool exactly = false;
  };

  JobCheckpoints(Env& env, CheckpointOptions options, std::shared_ptr<CheckpointFolder> folder)
      : env_(env), options_(std::move(options)), folder_(std::move(folder)) {}

  // Restores the newest checkpoint that is good for all, if there is any.
  // `present` are the workers that the job has started with.
  absl::StatusOr<std::optional<Restored>> Restore(const Worker& worker,
                                                  absl::Span<const proto::Contribution> present,
                                                  ModelSpan model, bool too_late, Warn warn);

  // Takes this worker's parts, and starts to write them. As in BackgroundWriter.
  // `unshared` is what its program has written to the weights and the shards do not have.
  absl::Status Save(const Worker& worker, ModelSpan model, proto::RunState state,
                    const proto::Writes& unshared);
  absl::Status Wait() { return writer_ ? writer_->Wait() : absl::OkStatus(); }
  bool Idle(absl::Duration patience) const { return !writer_ || writer_->Idle(patience); }

  // Call it once the model has its starting values.
  void BeginSaving(ModelSpan model);

  // For a worker that joins late: returns FailedPrecondition unless it has the job's folder.
  absl::Status CheckFolder(const Client& client) const;

  // Call it once all have left.
  void EndJob(const Client& client) const;

 private:
  absl::StatusOr<std::vector<std::string>> ListShared(const Worker& worker, uint32_t leader);

  Env& env_;
  const CheckpointOptions options_;
  const std::shared_ptr<CheckpointFolder> folder_;
  std::unique_ptr<BackgroundWriter> writer_;
  std::set<std::string> not_finite_already_;
  uint64_t snapshot_ = 0;
};

// The error of a job that has lost a worker whose weights or state the shards still needed.
absl::Status LostAtStart(uint32_t rank);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_JOB_CHECKPOINTS_H_
