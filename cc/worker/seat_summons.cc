// A summons calls all the workers together as of their last steps, whatever their programs are
// doing: to save before one of them or a server goes, to copy shards, to show one of them the
// trained model, or to choose the settings of an automatic compression.

#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/worker/job_checkpoints.h"
#include "cc/worker/repair.h"
#include "cc/worker/seat.h"

namespace gradwire {
namespace {

bool Any(const Standings& all, bool (proto::Standing::*says)() const) {
  return absl::c_any_of(all, [&](const auto& each) { return (each.second.*says)(); });
}

// With one copy, one that no worker has asked for is a server's, which stays until its shard has
// been read.
bool CallsForCheckpoint(const Standings& all, const Client& client, const proto::View& view) {
  if (Any(all, &proto::Standing::stops))
    return Any(all, &proto::Standing::unsaved) || client.checkpoint_lacks_changes();
  if (client.plan().spec.two_copies())
    return SomeServerStops(view, all) && Any(all, &proto::Standing::unsaved);
  return !Any(all, &proto::Standing::foresees) && !Any(all, &proto::Standing::chooses) &&
         !absl::c_all_of(all, [](const auto& each) { return each.second.finished(); });
}

// What the next push would carry is no different from a step's own change.
proto::Writes Unpushed(proto::Writes writes) {
  for (const uint32_t number : writes.pushed()) writes.mutable_checksums()->erase(number);
  writes.clear_pushed();
  return writes;
}

}  // namespace

bool Seat::Answer() {
  if (!client_->status().ok() || !client_->IsSummoned()) return true;
  if ((training_.folder && !resting_.state) || !resting_.Model(training_.boundary)) return false;
  Attend().IgnoreError();
  return true;
}

absl::StatusOr<Foresight> Seat::Foresee(ModelSpan model) {
  if (finished_) return Foresight{{}, /*written=*/true};
  resting_.Remember(model, training_.boundary);
  if (client_->plan().terms.workers_optimize) {
    proto::Standing own;
    own.set_foresees(true);
    return Attend(std::move(own));
  }
  GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_.Bind(model));
  return ForeseeAlone(*client_, writes_->FindAtEnd());
}

// NOLINTNEXTLINE(misc-no-recursion): once more, for a request that has come meanwhile.
absl::StatusOr<Foresight> Seat::Attend(proto::Standing own) {
  const bool told_to_stop = training_.stop.Take();
  own.set_stops(own.stops() || told_to_stop);
  absl::StatusOr<Foresight> result = CatchAsStatus([&]() -> absl::StatusOr<Foresight> {
    const std::optional<std::vector<ModelTensor>> model = resting_.Model(training_.boundary);
    if (!model) return absl::FailedPreconditionError("its weights have been replaced or closed");
    return AttendWith(*model, own);
  });
  if (told_to_stop) {
    client_
        ->Fail(absl::CancelledError(absl::StrCat(
            "it was told to stop, as by SIGTERM",
            result.ok() && training_.folder
                ? absl::StrCat(", and the job has saved step ", training_.position().steps())
                : "")))
        .IgnoreError();
    training_.stop.Answer(result.status());
  } else if (training_.stop.IsWaiting()) {
    // Its own summons may have counted as this one.
    Attend().IgnoreError();
  } else if (!result.ok() && client_->IsSummoned()) {
    return client_->Fail(result.status());  // The others would wait in vain.
  }
  return result;
}

absl::StatusOr<Foresight> Seat::AttendWith(ModelSpan model, proto::Standing own) {
  training_.write_failure.Update(training_.writer.Wait());
  if (absl::Status landed = Land(model, /*launches=*/false); !landed.ok() && !client_->yielded())
    return landed;
  own.MergeFrom(exchange_.standing());
  own.set_unsaved(training_.unsaved || !training_.write_failure.ok());
  own.set_finished(finished_);
  *own.mutable_measures() = tuner_.measures();
  const SharedView view = client_->view();
  const bool has_copies = client_->plan().spec.two_copies();
  if (has_copies) *own.mutable_wishes() = client_->steward().wishes();
  own.mutable_wishes()->set_view(view->number());
  Standings all;
  absl::StatusOr<Foresight> result = Foresight();
  {
    GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_.Bind(model));
    if (!finished_) *own.mutable_writes() = writes_->FindAtEnd();
    proto::Gather gather;
    gather.set_attends(true);
    GRADWIRE_ASSIGN_OR_RETURN(all, ShareWithAll(*client_, "answering a call to save", own, gather));
    if (Any(all, &proto::Standing::foresees)) result = ForeseeTogether(exchange_, all);
  }
  if (Any(all, &proto::Standing::chooses)) {
    if (const absl::Status chosen = tuner_.Choose(all); !chosen.ok()) return client_->Fail(chosen);
  }
  if (has_copies) {
    const absl::Status repaired = Repair(exchange_, *view, all);
    GRADWIRE_RETURN_IF_ERROR(client_->status());
    if (absl::IsUnavailable(repaired))
      training_.env.Warn(absl::StrCat("The shards were not copied: ", repaired.message()));
  }
  if (training_.folder && CallsForCheckpoint(all, *client_, *view)) {
    absl::Status saved = SaveAtSummons(model, all);
    if (own.stops() && !saved.ok()) return saved;
    if (!saved.ok())
      training_.env.Warn(absl::StrCat("A checkpoint was not saved: ", saved.message()));
  }
  if (!own.stops() && exchange_.was_launched()) {
    GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_.Bind(model));
    exchange_.Launch();
  }
  return result;
}

absl::Status Seat::SaveAtSummons(ModelSpan model, const Standings& all) {
  if (!resting_.state) return client_->Fail(absl::InternalError("it is in the middle of a step"));
  proto::RunState state = *resting_.state;
  // The marked copies no longer show which buffers are views.
  for (const ModelTensor& each : model) {
    if (!each.is_parameter() && training_.ties.count(each.name) > 0) state.add_views(each.name);
  }
  // Some programs may have come to a write that others have yet to make. A resume makes it again.
  const proto::Writes own = Unpushed(all.at(client_->rank()).writes());
  const bool all_wrote = client_->plan().synchronous && absl::c_all_of(all, [&](const auto& each) {
                           return each.second.version() == all.begin()->second.version() &&
                                  !Unpushed(each.second.writes()).checksums().empty();
                         });
  const bool was_unsaved = training_.unsaved;
  absl::Status status;
  {
    GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_.Bind(model));
    if (all_wrote) writes_->Share(WeightWrites::Depth::kThorough).IgnoreError();
    status = SaveJob(training_, client_, exchange_, model, std::move(state), own);
  }
  status.Update(training_.writer.Wait());
  training_.unsaved = was_unsaved && !status.ok();
  if (status.ok() && Any(all, &proto::Standing::stops)) {
    // One that joins a delayed exchange would come to this step's checkpoint, and wait for the
    // rest.
    const bool may_gain_one = client_->plan().is_elastic() && training_.position().departure() > 0;
    parting_ = {training_.position().attempts(),
                !may_gain_one && absl::c_all_of(all, [&](const auto& each) {
                  return each.second.attempts() == all.begin()->second.attempts();
                })};
  }
  // So that all have heard how it went before one of them ends the job.
  client_->Gather("waiting for a checkpoint").IgnoreError();
  return status;
}

}  // namespace gradwire
