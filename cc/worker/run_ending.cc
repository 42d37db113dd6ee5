// When a Run saves, and how it ends.

#include <cmath>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "cc/base/env.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/client/cluster.h"
#include "cc/local/model_ties.h"
#include "cc/server/minutes.h"
#include "cc/worker/model_state.h"
#include "cc/worker/run.h"
#include "cc/worker/table_checkpoints.h"

namespace gradwire {
namespace {

std::string Introduction(const Cluster& cluster) {
  return absl::StrCat("This is worker ", cluster.rank, " of ", cluster.workers, ". ");
}

}  // namespace

void Run::PlanToSave(bool applied, bool changed, bool is_last) {
  const proto::Position& now = position();
  if (changed) training_.unsaved = true;
  const int64_t every = training_.checkpoint.every_steps;
  // Where a worker can skip a step that the others take, only attempts are the same for all.
  const Plan* plan = seat_ ? &seat_->client().plan() : nullptr;
  const bool skips_alone = plan != nullptr && plan->spec.workers() > 1 &&
                           (!plan->synchronous || plan->terms.has_own_steps());
  const bool at_interval =
      every > 0 && now.attempts() > training_.saved_through &&
      (skips_alone ? now.attempts() % every == 0 : applied && now.steps() % every == 0);
  // It waits for the last turn, but not for longer than another interval.
  const bool was_waiting = training_.due_after_turns;
  const bool saves = is_last ? at_interval || was_waiting : at_interval && was_waiting;
  training_.due_after_turns = !saves && (at_interval || was_waiting);
  training_.due |= saves;
  training_.due |= seat_ ? now.attempts() == seat_->save_at() : CheckpointRequested();
}

bool Run::WantsRecord() const {
  // To record a step would be to wait for it. The next one is then not deferred.
  return training_.folder && !deferred_ &&
         (in_cluster() || training_.due || (training_.writing && training_.writer.Idle()));
}

absl::Status Run::Record(ModelSpan model, const proto::RunState& state, bool changed) {
  if (!training_.folder || !torn_.ok()) return absl::OkStatus();
  if (changed) training_.unsaved = true;
  if (seat_ && in_cluster()) seat_->Rest(state);
  if (!training_.due || exiting_) return training_.writer.Idle() ? Wait() : absl::OkStatus();
  const uint64_t requests = requests_;
  if (requests == answered_requests_) return StartSaving(model, state);
  const absl::Cleanup answer = [&] { answered_requests_ = requests; };
  return Save(model, state);
}

absl::Status Run::StartSaving(ModelSpan model, proto::RunState state) {
  if (!training_.folder || !begun_)
    return absl::FailedPreconditionError(
        "no checkpoint folder was given, or the run has not begun");
  CatchUp();
  GRADWIRE_RETURN_IF_ERROR(torn_);
  std::vector<ModelTensor> own;
  if (loan_) {
    model = own = loan_->Own(model);
    state.mutable_views()->Add(loan_->views().begin(), loan_->views().end());
  }
  if (exchanges()) {
    GRADWIRE_RETURN_IF_ERROR(FollowModel(model));
    return seat_->StartSaving(model, state);
  }
  Checkpoint checkpoint = training_.Capture(model, std::move(state));
  late_.AddTo(checkpoint);
  return StartWritingAlone(training_, checkpoint, model);
}

absl::Status Run::Save(ModelSpan model, const proto::RunState& state) {
  absl::Status status = StartSaving(model, state);
  if (!absl::IsDeadlineExceeded(status)) status.Update(Wait());
  return status;
}

absl::Status Run::KeepIfBest(ModelSpan model, proto::RunState state, bool lower_is_better) {
  if (!training_.folder || !begun_)
    return absl::FailedPreconditionError("there is no checkpoint folder to keep the best in");
  GRADWIRE_ASSIGN_OR_RETURN(const std::optional<double> best, training_.folder->BestMetric());
  const double metric = state.metric();
  const bool beats = !best || (lower_is_better ? metric < *best : metric > *best);
  proto::RunState verdict;
  if (beats && !std::isnan(metric)) verdict.set_metric(metric);
  if (in_cluster()) {
    GRADWIRE_ASSIGN_OR_RETURN(const Payloads all,
                              Gather("comparing with the best", verdict.SerializeAsString()));
    if (all.empty() || !verdict.ParseFromString(all.begin()->second))
      return Invalid("another worker has sent a bad metric");
  }
  if (!verdict.has_metric()) return absl::OkStatus();
  state.set_metric(verdict.metric());
  GRADWIRE_RETURN_IF_ERROR(Save(model, state));
  // A write that was lost with a worker is no error.
  training_.report.set_is_best(!training_.unsaved);
  return absl::OkStatus();
}

absl::Status Run::Flush(ModelSpan model, const proto::RunState& state, bool exiting) {
  exiting_ |= exiting;
  absl::Status status = Wait();
  if (training_.unsaved) status.Update(Save(model, state));
  return status;
}

absl::Status Run::Stop() {
  const bool hands_over = in_cluster() && training_.options.cluster.copies > 1;
  if (!training_.folder && !hands_over) return absl::OkStatus();
  const absl::Status outcome = training_.stop.MakeAndWait(training_.checkpoint.timeout);
  return IsSaved() ? absl::OkStatus() : outcome;
}

absl::Status Run::Finish(ModelSpan model, const proto::RunState& state) {
  TakeBack(model);
  if (IsAtRest()) return absl::OkStatus();
  if (!exchanges()) return Flush(model, state);
  GRADWIRE_RETURN_IF_ERROR(torn_);
  // A batch that no step has followed must not spoil every worker's buffers.
  if (training_.boundary.FindSpoiled(model) != nullptr)
    training_.boundary.PutBack(BuffersToPutBack(model));
  GRADWIRE_RETURN_IF_ERROR(training_.unsaved ? FollowModel(model) : CheckSeated());
  if (in_cluster()) {
    training_.env.Log(
        Env::Level::kInfo,
        absl::StrCat(Introduction(training_.options.cluster), "It has finished at step ",
                     position().steps(), ", and is waiting for the others."));
  }
  training_.report.clear_trained_on();
  absl::Status status = seat_->Finish(model, state, /*may_save=*/true);
  status.Update(Mark(model));
  finished_ = status.ok();
  training_.report.set_finished(finished_);
  return status;
}

absl::Status Run::End(ModelSpan model, const proto::RunState& state, const proto::Signs& signs) {
  TakeBack(model);
  if (IsAtRest() || (finished_ && !signs.mid_batch() && !signs.failed())) return absl::OkStatus();
  if (!in_cluster()) return Finish(model, state);
  if (signs.crashed() && !finished_) {
    Abandon("its training thread ended with an exception; see its log");
    return absl::OkStatus();
  }
  const bool in_doubt = signs.mid_batch() || signs.mid_epoch() || AnyHasGradient(model);
  if (!signs.failed() && (!in_doubt || (seat_ && seat_->AllCloseAlike())))
    return Finish(model, state);
  training_.env.Warn(absl::StrCat(
      Introduction(training_.options.cluster),
      "It is closing in the middle of a batch or an epoch, which the other workers take for a "
      "failure. To stop early on purpose, first call Gradwire.finish in Java, or Finish in C++."));
  Abandon("it closed in the middle of a batch or an epoch, probably on an exception; see its log");
  return absl::OkStatus();
}

absl::Status Run::Leave(ModelSpan model, bool keep_moments) {
  TakeBack(model);
  const std::unique_ptr<Seat> seat = std::move(seat_);
  return seat ? seat->Leave(model, keep_moments) : absl::OkStatus();
}

void Run::Abandon(absl::string_view reason) {
  if (!in_cluster()) return;
  abandoned_ = true;
  if (const std::unique_ptr<Seat> seat = std::move(seat_)) loss_ = seat->Abandon(reason);
  const std::shared_ptr<Minutes>& minutes = training_.options.cluster.minutes;
  if (minutes && !loss_.ok()) minutes->Forget();
}

bool Run::IsAtRest() const {
  if (seat_ || loan_) return false;
  return in_cluster() ? loss_.ok() || abandoned_ : !training_.unsaved && !training_.writing;
}

}  // namespace gradwire
