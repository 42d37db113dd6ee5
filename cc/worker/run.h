#ifndef GRADWIRE_CC_WORKER_RUN_H_
#define GRADWIRE_CC_WORKER_RUN_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/device/fence.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/push.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/gathering.h"
#include "cc/worker/late_parameters.h"
#include "cc/worker/loan.h"
#include "cc/worker/run_options.h"
#include "cc/worker/seat.h"
#include "cc/worker/training.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"
#include "proto/run.pb.h"

namespace gradwire {

// The life cycle of training, for C++ and Java, alone and in a job: Begin, steps, and End. It
// counts the steps, and decides when to skip, save, join again, finish or give up. A face only
// tells it what the program does.
//
// A `model` is all the program's tensors, and a `state` the rest of what a checkpoint holds, as of
// the last step. In a cluster it keeps references to the parameters until it has left. The
// functions throw what ATen throws. Not safe for concurrent use, except where it says so; see
// SharedRun.
class Run {
 public:
  enum class Mode : uint8_t {
    kApply,
    // For a face that calls CatchUp and TakeRefusal.
    kMayDefer,
    // As in StepOptions.
    kMeasureOnly,
  };

  // What only the face knows of a step.
  struct Turn {
    Mode mode = Mode::kApply;
    // How many batches the gradients are the sum of. The step takes their mean.
    double batches = 1;
    // False if another of several optimizers is to follow, for which a checkpoint had better wait.
    bool is_last = true;
  };

  // Locks the checkpoint folder, if there is one. Returns InvalidArgument for an option out of
  // range, and Unavailable if another job has the folder. `on_summons` is called, on any thread,
  // when Answer should be.
  static absl::StatusOr<std::unique_ptr<Run>> Create(std::shared_ptr<Local> local,
                                                     RunOptions options,
                                                     std::function<void()> on_summons);

  // Whether steps go through codecs or a cluster. This and the next are constant.
  bool exchanges() const { return training_.options.compression || training_.in_cluster; }
  bool in_cluster() const { return training_.in_cluster; }
  const proto::Position& position() const { return training_.position(); }
  // Returns the traffic so far, and what else has happened since the last call.
  proto::RunReport TakeReport();

  // Joins any cluster, and restores the newest good checkpoint, if any. If `too_late`, because a
  // forward pass has run, either is an error instead. Record must follow.
  absl::Status Begin(ModelSpan model, bool too_late);
  // Restores a parameter that has shown itself only since Begin, if the checkpoint has it.
  absl::Status Claim(const ModelTensor& late);
  // Gives LibTorch's generators the states that were last restored, once more.
  void RewindRandom() { training_.boundary.SetGenerators(training_.restored_random); }
  // Has every later checkpoint hold these bytes. The report of Begin has those that it found.
  void Attach(const std::string& name, absl::string_view bytes);

  // Records the model's buffers and the random state, as a step's end does. A refused step goes
  // back to those buffers, and a checkpoint holds both.
  absl::Status Mark(ModelSpan buffers);
  // Records these buffers again, which the program has loaded since.
  void Amend(ModelSpan buffers);
  // What the next step tells the job, as in proto::Vote.
  void SetData(uint32_t fingerprint, uint64_t epoch, std::string position);

  // Does Local::Step. If a gradient is not finite, or a buffer spoiled, it also puts `buffers`
  // back, and returns InvalidArgument unless such steps are skipped. Only a run that exchanges
  // needs the `model`. Once a step has failed half way, the run can neither go on nor be saved.
  absl::StatusOr<StepResult> Step(absl::Span<const ParameterStep> parameters, int64_t count,
                                  ModelSpan buffers, ModelSpan model, const Turn& turn);
  // Returns what the program must multiply the loss of the next step by. It waits as CatchUp does.
  double TakeLossScale();
  // What the last step divided its gradients by.
  double divisor() const { return divisor_; }

  // Waits for the check of the last step if that was deferred, counts the step, and returns its
  // result. Until then position() does not have it. A device's failure is kept for the next call.
  std::optional<StepResult> CatchUp();

  // Returns, once, the error that Step would have for a deferred step that CatchUp has found
  // refused.
  absl::Status TakeRefusal() { return std::exchange(late_refusal_, {}); }

  // Orders this thread's work on the model's devices after that of the last thread to call.
  void TakeTurn();
  // If so after a step that has succeeded, Record must follow.
  bool WantsRecord() const;
  // Keeps the program's state for a summons, starts any checkpoint that is due, and returns the
  // failure of one that has ended. It has `changed` if it has with no step, as at an epoch's end.
  absl::Status Record(ModelSpan model, const proto::RunState& state, bool changed = false);
  // If the job has gone on without this worker, or a server has restarted, joins again as a step
  // would. The report then has the move, and Record must follow.
  absl::Status Recover(ModelSpan model);
  // Returns the payload of every worker that is training.
  absl::StatusOr<Payloads> Gather(const std::string& purpose, std::string payload);

  // Saves, and waits until that is durable. In a cluster every worker must, at the same step.
  absl::Status Save(ModelSpan model, const proto::RunState& state);
  // Does Save, and keeps that checkpoint as the best, if the metric of `state` beats that of the
  // one that is. The report says whether. In a cluster the first worker's metric counts.
  absl::Status KeepIfBest(ModelSpan model, proto::RunState state, bool lower_is_better);
  // The same as Save for a run that is alone, if anything is unsaved. Once its process is
  // `exiting`, it leaves no write running in the background.
  absl::Status Flush(ModelSpan model, const proto::RunState& state, bool exiting = false);

  // Returns copies of the weights that training would end with now, less the unsent changes.
  absl::StatusOr<TensorMap> Result(ModelSpan model);
  // Gives the model the weights that training would end with now, until TakeBack. Training goes on
  // as if this had not been.
  absl::Status LendResult(ModelSpan model);
  // The same with the moving averages. Returns FailedPrecondition if it keeps none. No step can be
  // made meanwhile, and whatever ends or moves the run takes them back.
  absl::Status LendEma(ModelSpan model);
  void TakeBack(ModelSpan model);

  // Waits until every worker is finishing, saves a checkpoint if any has anything unsaved, and
  // makes the last exchange. Training may go on afterwards.
  absl::Status Finish(ModelSpan model, const proto::RunState& state);
  // For a program that is closing: does Finish, unless it has. But in a cluster, one that is
  // failing does Abandon. So does one that is in the middle of a batch or an epoch, unless all that
  // still train close alike.
  absl::Status End(ModelSpan model, const proto::RunState& state, const proto::Signs& signs);
  // Waits until every worker is leaving, since they may need this one's shard. With `keep_moments`,
  // the first worker's Local gets the optimizer's state, for a later run.
  absl::Status Leave(ModelSpan model, bool keep_moments);
  // Leaves a cluster as soon as the job has saved its last step. The other workers are told that
  // this one "failed: `reason`".
  void Abandon(absl::string_view reason);
  // Whether Recover, Flush, Finish, End and Leave have nothing to do, and so need no model.
  bool IsAtRest() const;
  // Whether a checkpoint has every step, durably. Any thread may ask.
  bool IsSaved() const { return !training_.unsaved && training_.writer.IsDurable(); }

  // Answers any summons that is waiting. Returns false if it cannot yet.
  bool Answer() { return !seat_ || seat_->Answer(); }

  // These three are for any thread, even during another call, and the last two for a signal
  // handler. Has a cluster save its last step and take over this worker's shards, whatever the
  // workers are doing, and then leaves it.
  absl::Status Stop();
  // Has the next Record, on every worker, save a checkpoint and wait for it.
  void RequestCheckpoint() { requests_ += training_.options.checkpoint ? 1 : 0; }
  bool CheckpointRequested() const { return requests_ > answered_requests_; }

 private:
  Run(std::shared_ptr<Local> local, RunOptions options)
      : training_(std::move(local), std::move(options)) {}

  bool checks_finite() const;
  absl::Status ResumeAlone(ModelSpan model, bool too_late);
  absl::Status Join(ModelSpan model, bool too_late, const absl::Status& loss = {});
  absl::Status Rejoin(ModelSpan model);
  absl::Status FollowModel(ModelSpan model);
  absl::Status CheckSeated() const;
  absl::StatusOr<StepResult> StepInJob(absl::Span<const ParameterStep> parameters,
                                       const StepOptions& options, ModelSpan model);
  std::optional<std::vector<Suspect>> PlanToDefer(absl::Span<const ParameterStep> parameters,
                                                  ModelSpan buffers);
  std::string NameOf(const ModelTensor& buffer) const;
  absl::Status CheckCanStep() const;
  // Returns false if the step was refused.
  bool Count(const std::optional<NotFinite>& not_finite, int64_t count, bool is_last);
  void PlanToSave(bool applied, bool changed, bool is_last);
  void Lend(const TensorMap& values, ModelSpan model);
  absl::Status NoteTorn(const absl::Status& cause);
  absl::Status StartSaving(ModelSpan model, proto::RunState state);
  absl::Status Wait() { return seat_ ? seat_->Wait() : training_.Wait(); }

  Training training_;
  // Null unless it is in a job now.
  std::unique_ptr<Seat> seat_;
  // Why it has lost its last seat, if it did not leave.
  absl::Status loss_;
  // Why the weights and the optimizer's state are those of no step.
  absl::Status torn_;
  // The step that its devices may still be checking, and its update count.
  std::optional<std::pair<DeferredStep, int64_t>> deferred_;
  absl::Status late_refusal_;
  Handover handover_;

  bool begun_ = false;
  // Only a run that has begun has a whole model, which its first step checks the rules against.
  bool checks_rules_ = false;
  // Whether the workers have finished together, and this one has not tried to step since.
  bool finished_ = false;
  bool abandoned_ = false;
  bool exiting_ = false;
  LateParameters late_;
  std::optional<Loan> loan_;
  // What the program has been told to scale its loss by, since the last step.
  std::optional<double> loss_scale_;
  double divisor_ = 1;
  std::atomic<uint64_t> requests_ = 0;
  std::atomic<uint64_t> answered_requests_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_RUN_H_
