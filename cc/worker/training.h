#ifndef GRADWIRE_CC_WORKER_TRAINING_H_
#define GRADWIRE_CC_WORKER_TRAINING_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "cc/base/env.h"
#include "cc/checkpoint/background_writer.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/client/client.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/model_ties.h"
#include "cc/local/step_boundary.h"
#include "cc/plan/plan.h"
#include "cc/table/row_store.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/row_chain.h"
#include "cc/worker/run_options.h"
#include "cc/worker/stop_request.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"
#include "proto/run.pb.h"

namespace gradwire {

// The state of one Run, which it lends to its Seat and to the functions that save and restore. It
// outlives every stay in a job. Not safe for concurrent use, except where a field says so.
struct Training {
  Training(std::shared_ptr<Local> own_local, RunOptions own_options)
      : local(std::move(own_local)), options(std::move(own_options)) {}

  const proto::Position& position() const { return ballot.position(); }
  // Whether a step that has found this is skipped, and not refused.
  bool Skips(const NotFinite& found) const;

  // Takes the counts of a checkpoint, or of the job that it has joined late, and reports the move.
  void MoveTo(const proto::RunState& run, bool joined_late);
  // Returns a checkpoint of the live tensors, with the program's `state`. None is then due.
  Checkpoint Capture(ModelSpan model, proto::RunState state);
  // As in BackgroundWriter. A failure leaves the run unsaved.
  absl::Status StartWriting(const Checkpoint& live, BackgroundWriter::Write write);
  absl::Status Wait();

  const std::shared_ptr<Local> local;
  const RunOptions options;
  // Those of `options`, or the defaults in a run that does not save.
  const CheckpointOptions checkpoint = options.checkpoint.value_or(CheckpointOptions());
  const bool in_cluster = !options.cluster.IsAlone();
  Env& env = EnvOf(options.cluster);

  // How far it has come, its traffic, and all else that its next vote says.
  proto::Vote ballot;
  StepBoundary boundary;
  // What has happened since the program last asked.
  proto::RunReport report;

  // Of the last job that it joined, which are needed to join that again.
  std::shared_ptr<const Plan> plan;
  ModelTies ties;
  // Called on any thread, when the workers are called together.
  std::function<void()> on_summons;
  // Any thread may use it.
  StopRequest stop{env};

  // Null in a run that does not save.
  std::shared_ptr<CheckpointFolder> folder;
  BackgroundWriter writer{env, checkpoint.timeout};
  // The bytes that every checkpoint holds, and the random state of the one that it went on from.
  TensorMap attached;
  TensorMap restored_random;
  std::set<std::string> not_finite_already;
  // A write that is under way has it, and sets it if it succeeds.
  std::shared_ptr<RowChain> row_chain = std::make_shared<RowChain>();
  // For a run that is alone: the stores that the chain is of, and their edits.
  std::vector<std::pair<std::weak_ptr<RowStore>, uint64_t>> chained_stores;
  // No interval makes a checkpoint due until after so many attempts.
  int64_t saved_through = 0;
  bool due = false;
  // Whether one is due as soon as the optimizers have all had their turns.
  bool due_after_turns = false;
  // Whether a write has begun whose end the program has not been told of.
  bool writing = false;
  // That of a write which a summons had to wait for.
  absl::Status write_failure;
  // Whether a checkpoint would hold anything new. Any thread may read it.
  std::atomic<bool> unsaved = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_TRAINING_H_
