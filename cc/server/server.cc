#include "cc/server/server.h"

#include <utility>

namespace gradwire {

void Server::Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done) {
  if (const uint64_t job = request.has_report() ? holder.job() : 0; job != 0 && job != request.job()) {
    done(absl::NotFoundError("it has gone on to another job"));
    return;
  }
  proto::CoordinatorReply reply;
  if (request.has_proposal()) {
    *reply.mutable_view() = witness.Decide(request.proposal());
  } else if (request.has_recall()) {
    const absl::MutexLock lock(&mutex_);
    if (minutes_) *reply.mutable_minutes() = minutes_->Copy();
  } else {
    coordinator.Handle(request, std::move(done));
    return;
  }
  done(std::move(reply));
}

void Server::Show(std::shared_ptr<const Minutes> minutes) {
  const absl::MutexLock lock(&mutex_);
  minutes_ = std::move(minutes);
}

proto::JobStatus Server::Describe() {
  proto::JobStatus status = coordinator.Describe();
  status.set_shard_bytes(holder.bytes());
  proto::View view = holder.view();
  if (view.job() == 0) view = witness.Newest();
  if (view.number() <= status.view().number()) return status;
  // What it knows as a coordinator is then out of date.
  if (status.has_view() && view.reign() > status.view().reign()) {
    status.set_state("idle");
    status.clear_steps();
    status.clear_workers();
  }
  *status.mutable_view() = std::move(view);
  return status;
}

}  // namespace gradwire
