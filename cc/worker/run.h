#ifndef GRADWIRE_CC_WORKER_RUN_H_
#define GRADWIRE_CC_WORKER_RUN_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/checkpoint/background_writer.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/client/cluster.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/push.h"
#include "cc/local/step_boundary.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/attendant.h"
#include "cc/worker/late_parameters.h"
#include "cc/worker/member.h"
#include "cc/worker/run_options.h"
#include "proto/checkpoint.pb.h"
#include "proto/run.pb.h"

namespace gradwire {

// One training run on a Local, under RunOptions: it clips, refuses or skips
// steps, exchanges them with other workers, and saves and resumes. The C++ and Java
// faces both use it. In a cluster it keeps references to the parameters until it has left, and a
// thread of its own answers a summons between calls. Callers make one call at a time, except where
// it says so.
class Run {
 public:
  // Locks the checkpoint folder, if there is one. Returns InvalidArgument for an
  // option out of range, and Unavailable if another job has the folder.
  static absl::StatusOr<std::unique_ptr<Run>> Create(std::shared_ptr<Local> local,
                                                     RunOptions options);

  ~Run();

  // Whether steps go through codecs or a cluster.
  bool exchanges() const { return member_ != nullptr; }

  // Joins any cluster, and restores the newest good checkpoint, if any. If
  // `too_late`, because a forward pass has run, either is an error instead. Once
  // it has succeeded, Save may be called.
  absl::Status Resume(ModelSpan model, bool too_late);

  // Returns the warnings since the last call, and any state that the run has moved to.
  proto::RunReport TakeReport();

  // Gives LibTorch's generators the states that Resume gave them, once more.
  absl::Status RewindRandom();

  // Records the model's buffers and the random state, as a step's end does. A
  // refused step goes back to those buffers, and a checkpoint holds both.
  absl::Status Mark(ModelSpan buffers);

  // Records these buffers again, which the program has loaded since.
  absl::Status Amend(ModelSpan buffers);

  // Does Worker::Step. If a gradient is not finite, or a buffer spoiled, it also puts
  // `buffers` back, and returns InvalidArgument unless such steps are skipped. Only a
  // run that exchanges needs the `model`. It also says when to save; the others' faces
  // decide. Once a step has failed half way, it and Save refuse to go on.
  absl::StatusOr<StepResult> Step(absl::Span<const ParameterStep> parameters, int64_t count,
                                  ModelSpan buffers, ModelSpan model, bool measure_only = false);

  // Restores a parameter that has shown itself only since Resume, if the checkpoint has it.
  absl::Status Claim(const ModelTensor& late);

  // Has every later checkpoint hold these bytes. TakeReport has those that Resume found.
  void Attach(const std::string& name, absl::string_view bytes);

  // Starts to write a checkpoint. It, Wait and Idle are as in BackgroundWriter. In
  // a cluster every worker must call it at the same step.
  absl::Status Save(ModelSpan model, proto::RunState state);
  absl::Status Wait();
  bool Idle() const;

  // The rest is for a run that exchanges, and does nothing in another.

  // Records what Save would be given now, for a checkpoint that a summons calls for. In a cluster
  // that saves, it must follow Resume, each step and Recover.
  void Rest(proto::RunState state, bool unsaved);

  // Has the job save its last step, whatever the workers are doing, and then leaves it. Any thread
  // may call it, even during another call.
  absl::Status Stop();

  // Gives the model the weights that training would end with now, until TakeBack. Training goes on
  // as if this had not been. Returns false if the program's own writes are among them.
  absl::StatusOr<bool> LendResult(ModelSpan model);
  absl::Status TakeBack(ModelSpan model);

  // Waits until every worker is finishing, saves a checkpoint if any has anything
  // `unsaved`, and makes the last exchange. Training may go on afterwards.
  absl::Status Finish(ModelSpan model, const proto::RunState& state, bool unsaved);

  // For a worker that closes in the middle of a batch or an epoch, and so may be failing. Returns
  // true once all that still train do the same, and it may then Finish. If any goes on instead,
  // this one must Abandon.
  bool AllCloseAlike();

  // Waits until every worker is leaving, since they may need this one's shard.
  // With `keep_moments`, the first worker's Local gets the optimizer's state, for a later run.
  absl::Status Leave(ModelSpan model, bool keep_moments);

  // Leaves as soon as the job has saved its last step. The other workers are told that this one
  // "failed: `reason`".
  void Abandon(absl::string_view reason);

  // Returns the payload of every worker that is training, by rank.
  absl::StatusOr<std::map<int, std::string>> Gather(std::string purpose, std::string payload);

  // Returns copies of the weights that training would end with now, less the
  // changes that have not been sent.
  absl::StatusOr<TensorMap> Result(ModelSpan model);

  // If the job has gone on without this worker, or a server has restarted, joins again as a
  // step would and returns true.
  absl::StatusOr<bool> Recover(ModelSpan model);

  // What the next step tells the job, as in proto::Vote.
  void SetData(uint32_t fingerprint, uint64_t epoch, std::string position);

  // Has Step say, soon, that all must save. Any thread may call it.
  void RequestCheckpoint();

 private:
  Run(std::shared_ptr<Local> local, RunOptions options);

  absl::Status ResumeAlone(ModelSpan model, bool too_late);
  std::optional<NotFinite> FindSpoiled(ModelSpan buffers);
  absl::Status NoteTorn(const absl::Status& cause);

  bool Answer();

  // Keeps the attendant out of a call. Calls make each other.
  mutable std::recursive_mutex mutex_;
  const std::shared_ptr<Local> local_;
  const RunOptions options_;
  bool checks_finite_;
  bool begun_ = false;
  // Why the weights and the optimizer's state are those of no step.
  absl::Status torn_;
  std::set<std::string> not_finite_already_;
  StepBoundary boundary_;
  TensorMap resumed_random_;
  TensorMap attached_;
  LateParameters late_;
  // The model's own values, while it has others.
  std::optional<TensorMap> lent_;
  proto::RunReport report_;
  std::shared_ptr<CheckpointFolder> folder_;
  // A run has at most one of these.
  std::unique_ptr<BackgroundWriter> writer_;
  std::unique_ptr<Member> member_;
  std::optional<Attendant> attendant_;
};

// Does Run::Gather among workers that have no run, in a job of its own.
absl::StatusOr<std::map<int, std::string>> GatherOnce(const Cluster& cluster, std::string purpose,
                                                      std::string payload);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_RUN_H_
