// A summons calls all the workers together as of their last steps, whatever their programs are
// doing: to save before one of them or a server goes, or to show one of them the trained model.

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/exchange.h"
#include "cc/local/model_tensor.h"
#include "cc/worker/foresight.h"
#include "cc/worker/member.h"
#include "cc/worker/standings.h"
#include "cc/worker/weight_writes.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"

namespace gradwire {
namespace {

bool Any(const Standings& all, bool (proto::Standing::*says)() const) {
  return absl::c_any_of(all, [&](const auto& each) { return (each.second.*says)(); });
}

// One that no worker has asked for is a server's, which stays until its shard has been read.
bool CallsForCheckpoint(const Standings& all) {
  if (Any(all, &proto::Standing::stops)) return Any(all, &proto::Standing::unsaved);
  return !Any(all, &proto::Standing::foresees) &&
         !absl::c_all_of(all, [](const auto& each) { return each.second.finished(); });
}

// What the next push would carry is no different from a step's own change.
proto::Writes Unpushed(proto::Writes writes) {
  for (const uint32_t number : writes.pushed()) writes.mutable_checksums()->erase(number);
  writes.clear_pushed();
  return writes;
}

}  // namespace

void Member::Rest(proto::RunState state, bool unsaved) {
  resting_.state = std::move(state);
  unsaved_ = unsaved;
}

absl::Status Member::Stop() {
  if (alone_ || !options_.checkpoint) return absl::OkStatus();
  const absl::Status outcome = stop_.MakeAndWait(options_.checkpoint->timeout);
  return unsaved_ ? outcome : absl::OkStatus();
}

bool Member::Answer() {
  if (!exchange_ || !client_->status().ok() || !client_->IsSummoned()) return true;
  if ((checkpoints_ && !resting_.state) || !resting_.Model(boundary_)) return false;
  Attend().IgnoreError();
  return true;
}

absl::StatusOr<Foresight> Member::Foresee(ModelSpan model) {
  if (!exchange_ || finished_) return Foresight{{}, /*written=*/true};
  resting_.Remember(model, boundary_);
  if (plan_->terms.workers_optimize) {
    proto::Standing own;
    own.set_foresees(true);
    return Attend(std::move(own));
  }
  GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_->Bind(model));
  return ForeseeAlone(*client_, writes_->FindAtEnd());
}

// NOLINTNEXTLINE(misc-no-recursion): once more, for a request that has come meanwhile.
absl::StatusOr<Foresight> Member::Attend(proto::Standing own) {
  const bool told_to_stop = stop_.Take();
  own.set_stops(own.stops() || told_to_stop);
  absl::StatusOr<Foresight> result = CatchAsStatus([&]() -> absl::StatusOr<Foresight> {
    const std::optional<std::vector<ModelTensor>> model = resting_.Model(boundary_);
    if (!model) return absl::FailedPreconditionError("its weights have been replaced or closed");
    return AttendWith(*model, own);
  });
  if (told_to_stop) {
    client_
        ->Fail(absl::CancelledError(absl::StrCat(
            "it was told to stop, as by SIGTERM",
            result.ok()
                ? absl::StrCat(", and the job has saved step ", exchange_->position().steps())
                : "")))
        .IgnoreError();
    stop_.Answer(result.status());
  } else if (stop_.IsWaiting()) {
    // Its own summons may have counted as this one.
    Attend().IgnoreError();
  } else if (!result.ok() && client_->IsSummoned()) {
    return client_->Fail(result.status());  // The others would wait in vain.
  }
  return result;
}

absl::StatusOr<Foresight> Member::AttendWith(ModelSpan model, proto::Standing own) {
  if (checkpoints_) write_failure_.Update(checkpoints_->Wait());
  own.MergeFrom(exchange_->standing());
  own.set_unsaved(unsaved_ || !write_failure_.ok());
  own.set_finished(finished_);
  Standings all;
  absl::StatusOr<Foresight> result = Foresight();
  {
    GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_->Bind(model));
    if (!finished_) *own.mutable_writes() = writes_->FindAtEnd();
    proto::Gather gather;
    gather.set_purpose("answering a call to save");
    gather.set_attends(true);
    GRADWIRE_ASSIGN_OR_RETURN(all, ShareStanding(*client_, gather, own));
    if (Any(all, &proto::Standing::foresees)) result = ForeseeTogether(*client_, *exchange_, all);
  }
  if (checkpoints_ && CallsForCheckpoint(all)) {
    absl::Status saved = SaveAtSummons(model, all);
    if (own.stops() && !saved.ok()) return saved;
    if (!saved.ok())
      report_.add_warnings(absl::StrCat("A checkpoint was not saved: ", saved.message()));
  }
  return result;
}

absl::Status Member::SaveAtSummons(ModelSpan model, const Standings& all) {
  if (!resting_.state) return client_->Fail(absl::InternalError("it is in the middle of a step"));
  proto::RunState state = *resting_.state;
  // The marked copies no longer show which buffers are views.
  for (const ModelTensor& each : model) {
    if (!each.is_parameter() && ties_.count(each.name) > 0) state.add_views(each.name);
  }
  // Some programs may have come to a write that others have yet to make. A resume makes it again.
  const proto::Writes own = Unpushed(all.at(options_.cluster.rank).writes());
  const bool all_wrote = plan_->synchronous && absl::c_all_of(all, [&](const auto& each) {
                           return each.second.version() == all.begin()->second.version() &&
                                  !Unpushed(each.second.writes()).checksums().empty();
                         });
  absl::Status status;
  {
    GRADWIRE_ASSIGN_OR_RETURN(const Exchange::Binding binding, exchange_->Bind(model));
    if (all_wrote) writes_->Share(WeightWrites::Depth::kThorough).IgnoreError();
    status = checkpoints_->Save(AsWorker(), model, std::move(state), own);
  }
  status.Update(checkpoints_->Wait());
  if (status.ok()) unsaved_ = false;
  if (status.ok() && Any(all, &proto::Standing::stops)) {
    parting_ = {exchange_->position().attempts(), absl::c_all_of(all, [&](const auto& each) {
                  return each.second.attempts() == all.begin()->second.attempts();
                })};
  }
  // So that all have heard how it went before one of them ends the job.
  client_->Gather("waiting for a checkpoint").IgnoreError();
  return status;
}

}  // namespace gradwire
