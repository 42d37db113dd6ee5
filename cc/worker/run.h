#ifndef GRADWIRE_CC_WORKER_RUN_H_
#define GRADWIRE_CC_WORKER_RUN_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/checkpoint/background_writer.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/worker/local_pair.h"
#include "cc/worker/model_state.h"
#include "cc/worker/run_options.h"
#include "cc/worker/step_boundary.h"
#include "cc/worker/worker.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// One training run on a LocalPair, under RunOptions: it clips, refuses or skips
// steps, and saves and resumes. The C++ and Java faces both use it, and each
// decides when to save. It holds none of the model's tensors.
// Not safe for concurrent use.
class Run {
 public:
  // Locks the checkpoint folder, if there is one. Returns InvalidArgument for an
  // option out of range, and Unavailable if another job has the folder.
  static absl::StatusOr<std::unique_ptr<Run>> Create(std::shared_ptr<LocalPair> pair,
                                                     RunOptions options);

  // Restores the newest good checkpoint, if any, and returns its state. If
  // `too_late`, because a forward pass has run, a checkpoint is an error instead.
  // Once it has succeeded, Save may be called. A failure changes nothing.
  absl::StatusOr<std::optional<proto::RunState>> Resume(ModelSpan model, bool too_late, Warn warn);

  // Gives LibTorch's generators the states that Resume gave them, once more.
  absl::Status RewindRandom();

  // Records the model's buffers and the random state, as a step's end does. A
  // refused step goes back to those buffers, and a checkpoint holds both.
  absl::Status Mark(TensorSpan buffers);

  // Does Worker::Step. If a gradient is not finite it also puts `buffers` back,
  // and returns InvalidArgument unless such steps are skipped.
  absl::StatusOr<StepResult> Step(absl::Span<const ParameterStep> parameters, int64_t count,
                                  TensorSpan buffers, bool measure_only = false);

  // Starts to write a checkpoint. It, Wait and Idle are as in BackgroundWriter.
  absl::Status Save(ModelSpan model, proto::RunState state);
  absl::Status Wait() { return writer_ ? writer_->Wait() : absl::OkStatus(); }
  bool Idle() const { return !writer_ || writer_->Idle(); }

 private:
  Run(std::shared_ptr<LocalPair> pair, RunOptions options);

  const std::shared_ptr<LocalPair> pair_;
  const RunOptions options_;
  const bool checks_finite_;
  StepBoundary boundary_;
  TensorMap resumed_random_;
  // Resume hands the folder to the writer.
  std::unique_ptr<CheckpointFolder> folder_;
  std::unique_ptr<BackgroundWriter> writer_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_RUN_H_
