#ifndef GRADWIRE_CC_WORKER_MEMBER_H_
#define GRADWIRE_CC_WORKER_MEMBER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/client/client.h"
#include "cc/client/exchange.h"
#include "cc/local/local_pair.h"
#include "cc/local/model_ties.h"
#include "cc/local/step_boundary.h"
#include "cc/local/worker.h"
#include "cc/plan/plan.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/foresight.h"
#include "cc/worker/job_checkpoints.h"
#include "cc/worker/model_state.h"
#include "cc/worker/resting_state.h"
#include "cc/worker/run_options.h"
#include "cc/worker/standings.h"
#include "cc/worker/stop_request.h"
#include "cc/worker/weight_writes.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"
#include "proto/run.pb.h"

namespace gradwire {

// A Run's part in a job, from joining to leaving. A worker that compresses but
// trains alone is the only member of a job in its own process.
// Not safe for concurrent use, except for Stop. member_summons.cc has what concerns a summons.
class Member {
 public:
  // What it shares with its Run. All of it must outlive this.
  struct Context {
    LocalPair& pair;
    StepBoundary& boundary;
    TensorMap& attached;
    // Where it tells what happens.
    proto::RunReport& report;
    // Called on any thread, when Answer should be.
    std::function<void()> on_summons;
  };

  Member(Context context, RunOptions options, std::shared_ptr<CheckpointFolder> folder);

  // Joins, and gives the model the job's weights.
  absl::Status Begin(ModelSpan model, bool too_late);

  // The random state of the checkpoint that it last went on from.
  const TensorMap& restored_random() const { return restored_random_; }

  // The rest is as in Run.
  absl::StatusOr<StepResult> Step(absl::Span<const ParameterStep> parameters, int64_t count,
                                  ModelSpan model, const NotFinite* spoiled);
  absl::Status Save(ModelSpan model, const proto::RunState& state);
  absl::Status Wait();
  bool Idle() const { return !checkpoints_ || checkpoints_->Idle(absl::ZeroDuration()); }
  bool AllCloseAlike();
  absl::Status Finish(ModelSpan model, const proto::RunState& state, bool unsaved);
  absl::Status Leave(ModelSpan model, bool keep_moments);
  absl::StatusOr<bool> Recover(ModelSpan model);
  void Abandon(absl::string_view reason);
  absl::StatusOr<std::vector<proto::Contribution>> Gather(const std::string& purpose,
                                                          const std::string& payload);
  absl::Status ReadResult(TensorMap& result);
  absl::StatusOr<Foresight> Foresee(ModelSpan model);
  void Rest(proto::RunState state, bool unsaved);
  absl::Status Stop();

  // Answers any summons that is waiting. Returns false if it cannot yet.
  bool Answer();

  // Brings `report` up to date.
  void Report();

  ExchangeSignals& signals() { return signals_; }

 private:
  // Makes a call that meets the other workers, and again after each summons that breaks it off.
  template <class Call>
  auto Yielding(Call call) -> decltype(call());
  // Meets the others for a summons, or makes one. `own` says what this worker wants of it.
  absl::StatusOr<Foresight> Attend(proto::Standing own = {});
  absl::StatusOr<Foresight> AttendWith(ModelSpan model, proto::Standing own);
  absl::Status SaveAtSummons(ModelSpan model, const Standings& all);
  absl::StatusOr<StepResult> TryStep(absl::Span<const ParameterStep> parameters, int64_t count,
                                     ModelSpan model, const NotFinite* spoiled);
  absl::Status Join(ModelSpan model, bool too_late, bool recovering);
  absl::StatusOr<TensorMap> Found(ModelSpan model, bool too_late, const absl::Status& loss);
  absl::Status CatchUp(ModelSpan model);
  absl::Status Upload(bool with_state);
  absl::Status Rejoin(ModelSpan model);
  absl::Status FollowModel(ModelSpan model);
  absl::Status FinishJob(ModelSpan model, proto::RunState state, bool unsaved);
  absl::Status SaveJob(ModelSpan model, proto::RunState state, bool shares_writes);
  bool SavedAtParting() const {
    return exchange_ && parting_.attempts == exchange_->position().attempts();
  }
  void EndSession();
  void LetWriteEnd() const;
  absl::Status TakeBackState(ModelSpan model);
  void NotePresent(absl::Span<const proto::Contribution> present);
  absl::Status Guard(const absl::Status& status);
  JobCheckpoints::Worker AsWorker();

  LocalPair& pair_;
  RunOptions options_;
  const bool alone_;
  StepBoundary& boundary_;
  TensorMap& attached_;
  proto::RunReport& report_;
  const std::function<void()> on_summons_;
  std::unique_ptr<JobCheckpoints> checkpoints_;
  ExchangeSignals signals_;

  std::shared_ptr<const Plan> plan_;
  // Of each tensor of the model: whether the plan has it as a buffer.
  std::vector<bool> buffers_;
  ModelTies ties_;
  bool looked_ = false;
  // Only a run that has begun has a whole model.
  bool checks_rules_ = false;
  std::shared_ptr<Client> client_;
  std::unique_ptr<Exchange> exchange_;
  std::unique_ptr<WeightWrites> writes_;
  // Whether it has made no step since it finished. The weights are then the program's own.
  bool finished_ = false;
  RestingState resting_;
  std::atomic<bool> unsaved_ = false;
  StopRequest stop_;
  // Where it stood when the job last saved for a worker that was leaving. Another checkpoint of
  // that step would lack that worker's part.
  struct Parting {
    int64_t attempts = -1;
    // Whether all stood there.
    bool in_step = false;
  } parting_;
  // That of a write which a summons had to wait for.
  absl::Status write_failure_;
  TensorMap restored_random_;
  // Why the last session ended, while joining again.
  absl::Status loss_;
  // Where a worker that trains alone stands while it has no session.
  proto::Position position_;
  proto::Traffic traffic_;
};

template <class Call>
auto Member::Yielding(Call call) -> decltype(call()) {
  for (;;) {
    if (client_) client_->AllowYield(true);
    auto result = call();
    const bool yielded = client_ && client_->yielded();
    if (client_) client_->AllowYield(false);
    if (!yielded) return result;
    // If that ends the session, the call says so.
    Attend().IgnoreError();
  }
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_MEMBER_H_
