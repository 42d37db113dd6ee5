#include "cc/worker/seat.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/in_process.h"
#include "cc/client/shard_calls.h"
#include "cc/local/fused_shard.h"
#include "cc/local/model_ties.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/folder_probe.h"
#include "cc/worker/gathering.h"
#include "cc/worker/job_checkpoints.h"
#include "cc/worker/job_spec.h"
#include "cc/worker/job_start.h"
#include "cc/worker/run_options.h"
#include "cc/worker/table_checkpoints.h"
#include "cc/worker/table_moves.h"

namespace gradwire {
namespace {

// A checkpoint that is nearly written is worth so long a wait.
constexpr absl::Duration kMoment = absl::Seconds(2);

std::vector<bool> BuffersOf(ModelSpan model) {
  std::vector<bool> buffers;
  for (const ModelTensor& each : model) buffers.push_back(!each.is_parameter());
  return buffers;
}

// Gives the optimizer's state back to the worker's own shard, where a later trainer finds it.
absl::Status TakeBackMoments(Client& client, ModelSpan model, FusedShard& own) {
  const bool has_moments = client.plan().terms.workers_optimize;
  std::map<std::string, TensorMap> states;
  if (!has_moments) {
    GRADWIRE_ASSIGN_OR_RETURN(states, ReadOptimizerState(client));
  }
  GRADWIRE_ASSIGN_OR_RETURN(TensorMap averages, ReadEma(client));
  for (const auto& [name, replicas, id, is_buffer] : model) {
    if (!id || (has_moments && averages.count(name) == 0)) continue;
    TensorMap state = has_moments ? own.GetState(*id) : std::move(states[name]);
    if (averages.count(name) > 0) state[kEmaState] = averages[name];
    if (own.CheckState(*id, replicas[0], state).ok()) own.SetState(*id, replicas[0], state);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Seat>> Seat::Take(Training& training, ModelSpan model,
                                                 bool may_resume, bool too_late,
                                                 const absl::Status& loss) {
  RunOptions options = training.options;
  if (!training.in_cluster) {
    options.cluster = InProcessCluster(1)[0];
    // These go with the local steps of the cluster that it does not have.
    if (options.compression && options.compression->every == 0) {
      options.compression->fragments = 1;
      options.compression->delay = options.compression->alone = 0;
    }
  }
  if (loss.ok()) {
    GRADWIRE_ASSIGN_OR_RETURN(training.plan, PlanJob(*training.local, options, model));
    training.ties = FindTies(model);
  }
  GRADWIRE_ASSIGN_OR_RETURN(
      const std::shared_ptr<Client> client,
      Client::Join(options.cluster, *training.plan, !loss.ok(), training.on_summons));
  absl::StatusOr<Tuner> tuner =
      CatchAsStatus([&] { return Tuner::Start(training, *client, may_resume); });
  if (!tuner.ok()) return client->Fail(tuner.status());
  auto seat = absl::WrapUnique(new Seat(training, client, *std::move(tuner), model));
  const absl::Status status = CatchAsStatus([&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, seat->exchange_.Bind(model));
    GRADWIRE_ASSIGN_OR_RETURN(seat->tables_, TablesOf(seat->exchange_.bound()));
    GRADWIRE_RETURN_IF_ERROR(
        StartJob(training, seat->exchange_, model, may_resume, too_late, loss));
    LendTables(seat->tables_, seat->job_tables_);
    seat->writes_ = std::make_unique<WeightWrites>(seat->exchange_);
    return absl::OkStatus();
  });
  if (!status.ok()) return client->Fail(status);
  seat->resting_.Remember(model, training.boundary);
  training.due = false;
  training.stop.Follow(client);
  return seat;
}

Seat::Seat(Training& training, std::shared_ptr<Client> client, Tuner tuner, ModelSpan model)
    : training_(training),
      client_(std::move(client)),
      tuner_(std::move(tuner)),
      job_tables_(std::make_shared<JobTables>(client_)),
      exchange_(*client_, *job_tables_, training.ties, *training.local, training.ballot),
      buffers_(BuffersOf(model)),
      minutes_(client_->plan().spec.two_copies() ? client_->cluster().minutes : nullptr),
      is_behind_(minutes_ && client_->welcome().has_position()) {}

Seat::~Seat() { LoseTables(tables_, *job_tables_); }

bool Seat::HasSameBuffers(ModelSpan model) const { return BuffersOf(model) == buffers_; }

template <class Call>
auto Seat::Yielding(Call call) -> decltype(call()) {
  for (;;) {
    client_->AllowYield(true);
    auto result = CatchAsStatus(call);
    const bool yielded = client_->yielded();
    client_->AllowYield(false);
    if (!yielded) return result;
    // If that ends the client, the call says so.
    Attend().IgnoreError();
  }
}

absl::StatusOr<StepResult> Seat::Step(absl::Span<const ParameterStep> parameters,
                                      const StepOptions& options, ModelSpan model) {
  resting_.Remember(model, training_.boundary);
  if (tuner_.TimeBatch()) {
    proto::Standing own;
    own.set_chooses(true);
    // If that ends the client, the step says so.
    Attend(std::move(own)).IgnoreError();
  }
  absl::StatusOr<StepResult> result = Yielding([&]() -> absl::StatusOr<StepResult> {
    GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_.Bind(model));
    GRADWIRE_RETURN_IF_ERROR(writes_->Share(WeightWrites::Depth::kQuick));
    GRADWIRE_ASSIGN_OR_RETURN(StepResult stepped, exchange_.Step(parameters, options));
    // A delayed exchange is merged even into a step that is refused.
    if (!stepped.not_finite || client_->plan().terms.delay > 0)
      writes_->Note(WeightWrites::Depth::kQuick);
    return stepped;
  });
  finished_ = is_behind_ = false;
  if (minutes_) minutes_->EndOpening();
  if (result.ok() && (!result->not_finite || training_.Skips(*result->not_finite)))
    resting_.state.reset();
  if (const std::optional<proto::Verdict> verdict = exchange_.TakeVerdict()) {
    *training_.report.mutable_absent() = verdict->absent();
    training_.report.set_has_met(true);
  }
  return result;
}

absl::Status Seat::StartSaving(ModelSpan model, const proto::RunState& state) {
  resting_.Remember(model, training_.boundary);
  if (is_behind_) return absl::OkStatus();
  return Yielding([&] {
    return SavedAtParting() && parting_.in_step ? absl::OkStatus()
                                                : TrySave(model, state, /*shares_writes=*/true);
  });
}

absl::Status Seat::TrySave(ModelSpan model, const proto::RunState& state, bool shares_writes) {
  GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_.Bind(model));
  absl::Status status = exchange_.Land();
  if (status.ok() && shares_writes) status = writes_->Share(WeightWrites::Depth::kThorough);
  if (status.ok()) status = SaveJob(training_, client_, exchange_, model, state);
  training_.unsaved = !status.ok();
  return Excuse(status);
}

absl::Status Seat::Land(ModelSpan model, bool launches) {
  if (client_->plan().terms.delay == 0) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_.Bind(model));
  if (launches) exchange_.Launch();
  return exchange_.Land();
}

absl::Status Seat::AwaitExchange() {
  return Yielding([&] { return exchange_.Await(); });
}

absl::Status Seat::Wait() { return Excuse(training_.Wait()); }

// The next step joins again, if need be.
absl::Status Seat::Excuse(const absl::Status& failure_to_save) {
  if (failure_to_save.ok() || !(absl::IsAborted(failure_to_save) || client_->MayRejoin()))
    return failure_to_save;
  training_.env.Warn(absl::StrCat("A checkpoint was not saved: ", failure_to_save.message()));
  return absl::OkStatus();
}

absl::Status Seat::Finish(ModelSpan model, const proto::RunState& state, bool may_save) {
  resting_.Remember(model, training_.boundary);
  absl::Status outcome = Wait();
  outcome.Update(Yielding([&] { return TryFinish(model, state, may_save); }));
  exchange_.TakeVerdict();
  return outcome;
}

absl::Status Seat::TryFinish(ModelSpan model, const proto::RunState& state, bool may_save) {
  GRADWIRE_RETURN_IF_ERROR(Land(model, /*launches=*/true));
  absl::Status outcome;
  proto::Standing own = exchange_.standing();
  own.set_unsaved(may_save && training_.unsaved && !SavedAtParting());
  own.set_finished(finished_);
  if (training_.writer.Idle()) own.set_row_chain(training_.row_chain->name());
  bool saves = false;
  bool settles = false;
  // Whether all have the same copy of the shards' weights, and whether this one's is behind.
  bool in_step = false;
  bool has_missed = false;
  int64_t furthest = 0;
  {
    const absl::StatusOr<Exchange::Binding> binding = exchange_.Bind(model);
    if (binding.ok() && !finished_) *own.mutable_writes() = writes_->FindAtEnd();
    own.mutable_writes()->set_serial(writes_->serial());
    proto::Gather gather;
    gather.set_finishing(true);
    GRADWIRE_ASSIGN_OR_RETURN(const Standings all,
                              ShareWithAll(*client_, "finishing", own, gather));
    bool written = false;
    saves = client_->checkpoint_lacks_changes();
    settles = has_missed = !client_->decisions().empty();
    in_step = !has_missed;
    for (const auto& [rank, each] : all) {
      // After the job, each worker's tables come from the last checkpoint that it knows of.
      saves |= each.unsaved() || each.row_chain() != own.row_chain();
      if (each.version() > own.version() || each.attempts() > own.attempts())
        training_.report.set_trained_on(true);
      written |= !each.writes().checksums().empty();
      in_step &= each.version() == own.version() && each.writes().serial() == own.writes().serial();
      has_missed |= each.version() > own.version();
      furthest = std::max(furthest, each.attempts());
      settles |= each.unsettled() || !in_step;
      // A worker that has been lost may have trained on while these waited.
      has_missed |= !each.finished() && all.size() < client_->plan().spec.workers();
    }
    settles |= has_missed;
    in_step &= !written && !has_missed;
    if (written) {
      if (!binding.ok()) return client_->Fail(binding.status());
      outcome.Update(Guard(writes_->ShareAtEnd(all)));
    }
  }
  if (saves) {
    outcome.Update(TrySave(model, state, /*shares_writes=*/false));
    outcome.Update(Wait());
    outcome.Update(SaveAgainIfLost(model, state));
    // No later checkpoint will make up for it.
    if (training_.unsaved)
      outcome.Update(
          absl::AbortedError("the last checkpoint was not saved, since a worker or a server was "
                             "lost. Finish again, or restart from the one before"));
  }
  if (settles) {
    const absl::StatusOr<Exchange::Binding> binding = exchange_.Bind(model);
    if (const absl::Status status =
            binding.ok() ? exchange_.Settle(in_step, has_missed) : binding.status();
        !status.ok())
      return client_->Fail(status);
    writes_->Note(WeightWrites::Depth::kThorough);
  }
  // If they train on, all must have the same fragment's turn.
  if (client_->plan().terms.fragments > 1)
    training_.ballot.mutable_position()->set_attempts(furthest);
  finished_ = true;
  return outcome;
}

// The workers may differ on whether a checkpoint was lost, if its leader died as it published.
absl::Status Seat::SaveAgainIfLost(ModelSpan model, const proto::RunState& state) {
  if (!client_->plan().spec.two_copies()) return absl::OkStatus();
  proto::Standing own;
  own.set_unsaved(training_.unsaved);
  GRADWIRE_ASSIGN_OR_RETURN(const Standings all,
                            ShareWithAll(*client_, "checking the last checkpoint", own));
  if (absl::c_none_of(all, [](const auto& each) { return each.second.unsaved(); }))
    return absl::OkStatus();
  absl::Status status = TrySave(model, state, /*shares_writes=*/false);
  status.Update(Wait());
  return status;
}

absl::StatusOr<std::vector<proto::Contribution>> Seat::Gather(const std::string& purpose,
                                                              const std::string& payload) {
  if (is_behind_) return Replay(*minutes_, client_->rank(), purpose, payload);
  auto all = Yielding([&]() -> absl::StatusOr<std::vector<proto::Contribution>> {
    GRADWIRE_RETURN_IF_ERROR(exchange_.Await());
    return client_->Gather(purpose, payload);
  });
  if (all.ok()) NotePresent(training_, *all);
  if (all.ok() && minutes_) minutes_->Record(purpose, *all);
  if (all.ok() || !minutes_ || !client_->MayRejoin()) return all;
  training_.env.Warn(absl::StrCat(
      "This worker was ", purpose,
      ", and is answered from memory until its next step: ", all.status().message(), "."));
  is_behind_ = true;
  return Replay(*minutes_, client_->rank(), purpose, payload);
}

bool Seat::AllCloseAlike() {
  training_.writer.Idle(kMoment);
  proto::Gather gather;
  gather.set_purpose("closing in the middle of a batch or an epoch");
  gather.set_doubtful(true);
  const auto all = Yielding([&]() -> absl::StatusOr<std::vector<proto::Contribution>> {
    GRADWIRE_RETURN_IF_ERROR(exchange_.Await());
    return client_->Gather(gather);
  });
  return all.ok() && all->front().payload().empty();
}

absl::Status Seat::Guard(const absl::Status& status) {
  return status.ok() || absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status)
             ? status
             : client_->Fail(status);
}

absl::Status Seat::Leave(ModelSpan model, bool keep_moments) {
  absl::Status status = Wait();
  status.Update(AwaitExchange());
  if (keep_moments && client_->rank() == 0)
    status.Update(TakeBackMoments(*client_, model, training_.local->shard()));
  status.Update(TakeBackTables(training_, tables_, *job_tables_));
  const absl::Status left = client_->Leave();
  if (left.ok() && training_.folder && training_.in_cluster)
    FolderProbe(training_.checkpoint, client_->welcome().job()).Remove();
  status.Update(left);
  return status;
}

absl::Status Seat::Abandon(absl::string_view reason) {
  if ((resting_.state || (!training_.folder && client_->plan().spec.two_copies())) &&
      client_->status().ok()) {
    proto::Standing own;
    own.set_stops(true);
    // Otherwise it would first wait for every worker to come to that exchange.
    if (training_.position().departure() > 0) client_->Summon();
    if (const absl::Status saved = Attend(std::move(own)).status();
        !saved.ok() && training_.unsaved)
      training_.env.Warn(absl::StrCat("The last steps were not saved: ", saved.message()));
  }
  training_.writer.Idle(kMoment);
  absl::Status end = client_->Fail(absl::CancelledError(reason));
  Wait().IgnoreError();
  return end;
}

}  // namespace gradwire
