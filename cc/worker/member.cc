#include "cc/worker/member.h"

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/in_process.h"
#include "cc/client/shard_calls.h"
#include "cc/codec/decoding.h"
#include "cc/codec/segment.h"
#include "cc/local/replicas.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"
#include "cc/worker/job_spec.h"
#include "cc/worker/standings.h"

namespace gradwire {
namespace {

using Contributions = std::vector<proto::Contribution>;

constexpr int kMostRejoins = 3;

std::vector<bool> BuffersOf(ModelSpan model) {
  std::vector<bool> buffers;
  for (const ModelTensor& each : model) buffers.push_back(!each.is_parameter());
  return buffers;
}

absl::Status NotBegun() {
  return absl::FailedPreconditionError("this worker has not joined its job, or has left it");
}

}  // namespace

Member::Member(Context context, RunOptions options, std::shared_ptr<CheckpointFolder> folder)
    : pair_(context.pair),
      options_(std::move(options)),
      alone_(options_.cluster.IsAlone()),
      boundary_(context.boundary),
      attached_(context.attached),
      report_(context.report),
      on_summons_(std::move(context.on_summons)),
      stop_(EnvOf(options_.cluster)) {
  if (alone_) options_.cluster = InProcessCluster(1)[0];
  if (options_.checkpoint)
    checkpoints_ = std::make_unique<JobCheckpoints>(EnvOf(options_.cluster), *options_.checkpoint,
                                                    std::move(folder));
}

absl::Status Member::Begin(ModelSpan model, bool too_late) {
  checks_rules_ = true;
  if (alone_ && !checkpoints_) return absl::OkStatus();
  if (too_late && !alone_) {
    return absl::FailedPreconditionError(
        "a worker must get the job's weights before its first forward pass. First call "
        "Trainer.initialize or "
        "BlockOptimizer.resume in Java, or Resume in C++");
  }
  GRADWIRE_RETURN_IF_ERROR(Join(model, too_late, /*recovering=*/false));
  // The first worker gives the shards its own. Others need theirs only to run the optimizer.
  report_.set_brings_moments(options_.cluster.rank == 0 || plan_->sends_change);
  // With nothing to resume, the program may still load weights before its first step.
  return alone_ && !report_.has_run() ? Leave(model, /*keep_moments=*/true) : absl::OkStatus();
}

absl::StatusOr<StepResult> Member::Step(absl::Span<const ParameterStep> parameters, int64_t count,
                                        ModelSpan model, const NotFinite* spoiled) {
  GRADWIRE_RETURN_IF_ERROR(FollowModel(model));
  if (!exchange_) return loss_.ok() ? NotBegun() : loss_;
  if (checks_rules_) GRADWIRE_RETURN_IF_ERROR(CheckRules(*plan_));
  checks_rules_ = false;
  resting_.Remember(model, boundary_);
  absl::StatusOr<StepResult> result =
      Yielding([&] { return TryStep(parameters, count, model, spoiled); });
  finished_ = false;
  if (result.ok()) {
    if (!result->not_finite || options_.skip_non_finite) resting_.state.reset();
    if (plan_->measures_on_shards && !plan_->clips_on_shards && !result->not_finite)
      result->gradient_norm = std::sqrt(exchange_->square_sum());
    result->save_now = exchange_->save_due();
    return result;
  }
  if (!client_->MayRejoin())
    return Annotate(absl::StrCat("step ", exchange_->position().steps() + 1),
                    Guard(result.status()));
  GRADWIRE_RETURN_IF_ERROR(Rejoin(model));
  const c10::NoGradGuard no_grad;
  for (const ParameterStep& each : parameters) {
    Replicas replicas;
    if (replicas.Assign(each.weights, {}).ok()) ClearGradients({&replicas});
  }
  StepResult interrupted;
  interrupted.interrupted = true;
  return interrupted;
}

absl::StatusOr<StepResult> Member::TryStep(absl::Span<const ParameterStep> parameters,
                                           int64_t count, ModelSpan model,
                                           const NotFinite* spoiled) {
  absl::StatusOr<StepResult> result = CatchAsStatus([&]() -> absl::StatusOr<StepResult> {
    GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_->Bind(model));
    GRADWIRE_RETURN_IF_ERROR(writes_->Share(WeightWrites::Depth::kQuick));
    GRADWIRE_ASSIGN_OR_RETURN(
        StepResult stepped,
        pair_.worker->Step(parameters, count,
                           {options_.clip_global_norm, true, false, exchange_.get(),
                            options_.release_gradients, spoiled}));
    if (!stepped.not_finite) writes_->Note(WeightWrites::Depth::kQuick);
    return stepped;
  });
  if (!result.ok()) exchange_->Abort();
  return result;
}

absl::Status Member::Save(ModelSpan model, const proto::RunState& state) {
  GRADWIRE_RETURN_IF_ERROR(FollowModel(model));
  resting_.Remember(model, boundary_);
  return Yielding([&] {
    return SavedAtParting() && parting_.in_step ? absl::OkStatus()
                                                : SaveJob(model, state, /*shares_writes=*/true);
  });
}

absl::Status Member::SaveJob(ModelSpan model, proto::RunState state, bool shares_writes) {
  if (!exchange_ || !checkpoints_) return NotBegun();
  GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_->Bind(model));
  absl::Status status =
      shares_writes ? writes_->Share(WeightWrites::Depth::kThorough) : absl::OkStatus();
  if (status.ok()) status = checkpoints_->Save(AsWorker(), model, std::move(state), {});
  unsaved_ = !status.ok();
  // The next step joins again.
  if (!client_->MayRejoin() && !absl::IsAborted(status)) return status;
  if (!status.ok())
    report_.add_warnings(absl::StrCat("A checkpoint was not saved: ", status.message()));
  return absl::OkStatus();
}

absl::Status Member::Wait() {
  absl::Status status = std::exchange(write_failure_, {});
  if (checkpoints_) status.Update(checkpoints_->Wait());
  if (!status.ok()) unsaved_ = true;
  if (status.ok() || !(absl::IsAborted(status) || (client_ && client_->MayRejoin()))) return status;
  report_.add_warnings(absl::StrCat("A checkpoint was not saved: ", status.message()));
  return absl::OkStatus();
}

bool Member::AllCloseAlike() {
  if (!client_) return false;
  LetWriteEnd();
  proto::Gather gather;
  gather.set_purpose("closing in the middle of a batch or an epoch");
  gather.set_doubtful(true);
  const absl::StatusOr<Contributions> all = Yielding([&] { return client_->Gather(gather); });
  return all.ok() && all->front().payload().empty();
}

absl::Status Member::Finish(ModelSpan model, const proto::RunState& state, bool unsaved) {
  if (!exchange_) return loss_;
  if (unsaved && checkpoints_) GRADWIRE_RETURN_IF_ERROR(FollowModel(model));
  resting_.Remember(model, boundary_);
  absl::Status outcome = Wait();
  outcome.Update(Yielding([&] { return FinishJob(model, state, unsaved || !outcome.ok()); }));
  return outcome;
}

absl::Status Member::FinishJob(ModelSpan model, proto::RunState state, bool unsaved) {
  absl::Status outcome;
  proto::Standing own = exchange_->standing();
  own.set_unsaved(checkpoints_ && unsaved && !SavedAtParting());
  bool saves = false;
  bool settles = false;
  {
    const absl::StatusOr<Exchange::Binding> binding = exchange_->Bind(model);
    if (binding.ok() && !finished_) *own.mutable_writes() = writes_->FindAtEnd();
    own.mutable_writes()->set_serial(writes_->serial());
    proto::Gather gather;
    gather.set_purpose("finishing");
    gather.set_finishing(true);
    GRADWIRE_ASSIGN_OR_RETURN(const Standings all, ShareStanding(*client_, gather, own));
    bool written = false;
    settles = !client_->decisions().empty();
    for (const auto& [rank, each] : all) {
      saves |= each.unsaved();
      if (each.version() > own.version() || each.attempts() > own.attempts())
        report_.set_trained_on(true);
      written |= !each.writes().checksums().empty();
      settles |= each.unsettled() || each.version() != own.version() ||
                 each.writes().serial() != own.writes().serial();
    }
    if (written) {
      if (!binding.ok()) return client_->Fail(binding.status());
      outcome.Update(Guard(writes_->ShareAtEnd(all)));
    }
  }
  if (saves) {
    outcome.Update(SaveJob(model, std::move(state), /*shares_writes=*/false));
    outcome.Update(Wait());
    // No later checkpoint will make up for it.
    if (unsaved_)
      outcome.Update(
          absl::AbortedError("the last checkpoint was not saved, since a worker or a server was "
                             "lost. Finish again, or restart from the one before"));
  }
  if (settles) {
    const absl::StatusOr<Exchange::Binding> binding = exchange_->Bind(model);
    if (const absl::Status status = binding.ok() ? exchange_->Settle() : binding.status();
        !status.ok())
      return client_->Fail(status);
    writes_->Note(WeightWrites::Depth::kThorough);
  }
  finished_ = true;
  return outcome;
}

absl::Status Member::Leave(ModelSpan model, bool keep_moments) {
  if (!exchange_) return absl::OkStatus();
  absl::Status status = Wait();
  if (keep_moments && options_.cluster.rank == 0) status.Update(TakeBackState(model));
  const absl::Status left = client_->Leave();
  if (left.ok() && checkpoints_ && !alone_) checkpoints_->EndJob(*client_);
  status.Update(left);
  Report();
  position_ = exchange_->position();
  traffic_ = exchange_->traffic();
  EndSession();
  return status;
}

absl::StatusOr<bool> Member::Recover(ModelSpan model) {
  if (!client_ || !client_->MayRejoin()) return false;
  GRADWIRE_RETURN_IF_ERROR(Rejoin(model));
  return true;
}

void Member::Abandon(absl::string_view reason) {
  if (!client_) return;
  if (exchange_ && checkpoints_ && resting_.state && client_->status().ok()) {
    proto::Standing own;
    own.set_stops(true);
    if (const absl::Status saved = Attend(std::move(own)).status(); !saved.ok() && unsaved_)
      report_.add_warnings(absl::StrCat("The last steps were not saved: ", saved.message()));
  }
  LetWriteEnd();
  loss_ = client_->Fail(absl::CancelledError(reason));
  Wait().IgnoreError();
  EndSession();
}

absl::StatusOr<Contributions> Member::Gather(const std::string& purpose,
                                             const std::string& payload) {
  if (!client_) return loss_.ok() ? NotBegun() : loss_;
  GRADWIRE_ASSIGN_OR_RETURN(Contributions all,
                            Yielding([&] { return client_->Gather(purpose, payload); }));
  Report();
  NotePresent(all);
  return all;
}

absl::Status Member::ReadResult(TensorMap& result) {
  if (!exchange_) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<proto::Piece> pieces,
                            ReadShards(*client_, *plan_, proto::ShardRequest::Read::RESULT));
  for (const proto::Piece& piece : pieces) {
    const Plan::Segment& segment = plan_->segments[piece.index()];
    const Plan::Tensor& tensor = plan_->tensors[segment.tensor];
    at::Tensor& whole = result.at(tensor.name);
    if (tensor.role == proto::JobSpec::Tensor::COPIED ||
        static_cast<size_t>(whole.numel()) != tensor.size)
      continue;
    whole = whole.to(tensor.type);
    CopySegment(piece.segment(), SegmentOf(Reals(whole), segment.index));
  }
  for (const auto& [name, owner] : ties_) {
    if (owner && result.count(name) > 0) result[name] = result.at(*owner);
  }
  return absl::OkStatus();
}

void Member::Report() {
  if (!exchange_) return;
  *report_.mutable_traffic() = exchange_->traffic();
  if (const std::optional<proto::Verdict> verdict = exchange_->TakeVerdict()) {
    *report_.mutable_absent() = verdict->absent();
    report_.set_has_met(true);
  }
}

void Member::NotePresent(absl::Span<const proto::Contribution> present) {
  std::vector<bool> seen(plan_->spec.workers());
  for (const proto::Contribution& each : present) seen.at(each.rank()) = true;
  report_.clear_absent();
  for (uint32_t rank = 0; rank < seen.size(); ++rank) {
    if (!seen[rank]) report_.add_absent(rank);
  }
  report_.set_has_met(true);
}

absl::Status Member::Join(ModelSpan model, bool too_late, bool recovering) {
  const bool first = plan_ == nullptr;
  if (!recovering) {
    GRADWIRE_ASSIGN_OR_RETURN(proto::JobSpec spec, MakeJobSpec(pair_.optimizer, options_, model));
    GRADWIRE_ASSIGN_OR_RETURN(plan_, Plan::Create(std::move(spec)));
    buffers_ = BuffersOf(model);
    ties_ = FindTies(model);
  }
  GRADWIRE_ASSIGN_OR_RETURN(client_,
                            Client::Join(options_.cluster, plan_->spec, recovering, on_summons_));
  exchange_ = std::make_unique<Exchange>(*plan_, ties_, *client_, options_.cluster.rank,
                                         *pair_.shard, signals_);
  absl::StatusOr<TensorMap> random = CatchAsStatus([&]() -> absl::StatusOr<TensorMap> {
    GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_->Bind(model));
    TensorMap states;
    if (client_->welcome().has_position()) {
      GRADWIRE_RETURN_IF_ERROR(CatchUp(model));
    } else {
      GRADWIRE_ASSIGN_OR_RETURN(states,
                                Found(model, too_late, recovering ? loss_ : absl::OkStatus()));
    }
    writes_ = std::make_unique<WeightWrites>(*plan_, *client_, *exchange_, options_.cluster.rank);
    return states;
  });
  if (random.ok()) {
    if (checkpoints_) checkpoints_->BeginSaving(model);
    Report();
    restored_random_ = *std::move(random);
    finished_ = false;
    parting_ = {};
    resting_.Remember(model, boundary_);
    stop_.Follow(client_);
    return absl::OkStatus();
  }
  absl::Status failure = client_->Fail(random.status());
  EndSession();
  if (first) plan_.reset();
  return failure;
}

// Starts a job: from a checkpoint or, unless the job before was lost, from the first worker's
// weights.
absl::StatusOr<TensorMap> Member::Found(ModelSpan model, bool too_late, const absl::Status& loss) {
  GRADWIRE_ASSIGN_OR_RETURN(const Contributions present,
                            client_->Gather("starting", std::string(loss.message())));
  NotePresent(present);
  const bool leads = present[0].rank() == static_cast<uint32_t>(options_.cluster.rank);
  if (leads) GRADWIRE_RETURN_IF_ERROR(OpenShards(*client_, *plan_));
  std::optional<JobCheckpoints::Restored> restored;
  if (checkpoints_ && !(alone_ && looked_)) {
    GRADWIRE_ASSIGN_OR_RETURN(restored, checkpoints_->Restore(AsWorker(), present, model, too_late,
                                                              [&](absl::string_view message) {
                                                                report_.add_warnings(message);
                                                              }));
    looked_ = true;
  }
  for (const proto::Contribution& each : present) {
    if (restored || each.payload().empty()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("the job's state is lost (", each.payload(),
                     "), and there is no checkpoint to go back to"));
  }
  if (leads)
    GRADWIRE_RETURN_IF_ERROR(
        Upload(/*with_state=*/!plan_->sends_change && !(restored && restored->exactly)));
  GRADWIRE_ASSIGN_OR_RETURN(const Contributions loaded, client_->Gather("loading the shards"));
  // With no checkpoint, another worker's weights cannot stand in for the first one's.
  if (!restored && present[0].rank() != 0) return LostAtStart(0);
  for (size_t i = 0; i < (restored && restored->exactly ? present.size() : 1); ++i) {
    if (i >= loaded.size() || loaded[i].rank() != present[i].rank())
      return LostAtStart(present[i].rank());
  }
  for (const ModelTensor& each : model) {
    if (each.id && !plan_->sends_change) pair_.shard->SetState(*each.id, each.replicas[0], {});
  }
  if (!restored) {
    GRADWIRE_RETURN_IF_ERROR(
        exchange_->Start(position_, traffic_, /*pull=*/!leads, /*unsettled=*/false));
    return TensorMap();
  }
  const proto::RunState& run = *report_.mutable_run() = restored->run;
  report_.set_joined_late(false);
  proto::Position position;
  position.set_attempts(run.has_exchange() ? run.exchange().attempts()
                                           : run.step() + run.skipped_steps());
  position.set_steps(run.step());
  position.set_skipped_steps(run.skipped_steps());
  position.set_update_count(run.update_count());
  GRADWIRE_RETURN_IF_ERROR(
      exchange_->Start(position, run.exchange().traffic(), /*pull=*/false, restored->exactly));
  return restored->random;
}

absl::Status Member::CatchUp(ModelSpan model) {
  if (checkpoints_) GRADWIRE_RETURN_IF_ERROR(checkpoints_->CheckFolder(*client_));
  const proto::Position& position = client_->welcome().position();
  proto::RunState& run = *report_.mutable_run() = {};
  if (!run.ParseFromString(client_->welcome().data_position()))
    return Invalid("another worker has sent a bad position in the data");
  report_.set_joined_late(true);
  run.set_step(position.steps());
  run.set_skipped_steps(position.skipped_steps());
  run.set_update_count(std::max(position.update_count(), pair_.optimizer.begin_count));
  for (const ModelTensor& each : model) {
    if (each.replicas[0].requires_grad())
      (*run.mutable_parameter_counts())[each.name] = run.update_count();
  }
  report_.add_warnings(
      absl::StrCat("This worker has joined a running job, at step ", position.steps(), "."));
  GRADWIRE_RETURN_IF_ERROR(exchange_->Start(position, traffic_, /*pull=*/true, /*unsettled=*/true));
  // So that what its program writes before its first step is part of its change, as for the others.
  for (auto& [number, parameter] : exchange_->parameters()) {
    if (plan_->sends_change && exchange_->bound()[number].trains()) parameter.KeepShared();
  }
  return absl::OkStatus();
}

absl::Status Member::Upload(bool with_state) {
  StateUpload upload(*client_, *plan_);
  for (const auto& [number, buffer] : exchange_->buffers())
    GRADWIRE_RETURN_IF_ERROR(upload.Add(plan_->tensors[number].first_segment, buffer.Shared(), ""));
  for (const auto& [number, parameter] : exchange_->parameters()) {
    const ModelTensor& tensor = exchange_->bound()[number];
    const uint64_t first = plan_->tensors[number].first_segment;
    GRADWIRE_RETURN_IF_ERROR(upload.Add(first, parameter.Shared(), ""));
    if (!with_state || !tensor.id) continue;
    for (const auto& [name, state] : pair_.shard->GetState(*tensor.id)) {
      if (name != "master") GRADWIRE_RETURN_IF_ERROR(upload.Add(first, state, name));
    }
  }
  return upload.Flush();
}

absl::Status Member::Rejoin(ModelSpan model) {
  loss_ = client_->status();
  Wait().IgnoreError();
  traffic_ = exchange_->traffic();
  resting_.state.reset();
  EndSession();
  boundary_.PutBack(model);
  report_.add_warnings(absl::StrCat("This worker joins its job again: ", loss_.message(), "."));
  for (int tries = 0; tries < kMostRejoins && (absl::IsAborted(loss_) || absl::IsNotFound(loss_));
       ++tries) {
    loss_ = Join(model, /*too_late=*/false, /*recovering=*/true);
  }
  if (loss_.ok()) boundary_.SetGenerators(restored_random_);
  return loss_;
}

// A worker that is alone can simply start another job, if it has none or its model has changed.
absl::Status Member::FollowModel(ModelSpan model) {
  if (!alone_) return absl::OkStatus();
  if (exchange_) {
    const bool binds = exchange_->Bind(model).ok();
    if (binds && BuffersOf(model) == buffers_) return absl::OkStatus();
    GRADWIRE_RETURN_IF_ERROR(Wait());
    if (binds) GRADWIRE_RETURN_IF_ERROR(FinishJob(model, {}, /*unsaved=*/false));
    GRADWIRE_RETURN_IF_ERROR(Leave(model, /*keep_moments=*/true));
  }
  return Join(model, /*too_late=*/false, /*recovering=*/false);
}

// A checkpoint that is nearly written is worth a moment.
void Member::LetWriteEnd() const {
  if (checkpoints_) checkpoints_->Idle(absl::Seconds(2));
}

void Member::EndSession() {
  resting_.Forget();
  writes_.reset();
  exchange_.reset();
  client_.reset();
}

// Gives the optimizer's state back to the LocalPair, where a later trainer finds it.
absl::Status Member::TakeBackState(ModelSpan model) {
  if (plan_->sends_change) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(auto states, ReadOptimizerState(*client_, *plan_));
  for (const ModelTensor& each : model) {
    const TensorMap& state = states[each.name];
    if (each.id && pair_.shard->CheckState(each.replicas[0], state).ok())
      pair_.shard->SetState(*each.id, each.replicas[0], state);
  }
  return absl::OkStatus();
}

// Bad input changes nothing. Any other failure may have left the two ends out of step.
absl::Status Member::Guard(const absl::Status& status) {
  return status.ok() || absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status)
             ? status
             : client_->Fail(status);
}

JobCheckpoints::Worker Member::AsWorker() {
  return {options_.cluster.rank, plan_, client_, *exchange_, pair_, boundary_, attached_};
}

}  // namespace gradwire
