#include "cc/server/server.h"

#include <optional>
#include <utility>

namespace gradwire {

void Server::Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done) {
  if (absl::Status status = CheckRole(request); !status.ok()) {
    done(std::move(status));
    return;
  }
  // Its coordinator may have been replaced, and only its shards have been told.
  std::optional<proto::View> newer =
      request.has_join() || request.has_fail() || request.has_recall()
          ? std::nullopt
          : holder.ViewAfter(request.job(), request.view());
  proto::CoordinatorReply reply;
  if (newer) {
    *reply.mutable_view() = *std::move(newer);
  } else if (request.has_proposal()) {
    *reply.mutable_view() = witness.Decide(request.proposal());
  } else if (request.has_recall()) {
    const absl::MutexLock lock(&mutex_);
    if (minutes_ && request.job() == job_) *reply.mutable_minutes() = minutes_->Copy();
  } else {
    coordinator.Handle(request, std::move(done));
    return;
  }
  done(std::move(reply));
}

absl::Status Server::CheckRole(const proto::CoordinatorRequest& request) const {
  // One process that was both could take a shard and the means to replace it with it.
  if (request.has_proposal() && !is_witness_)
    return absl::UnimplementedError("it is no witness. Start one with gradwire serve --witness");
  if (request.has_join() && is_witness_)
    return absl::UnimplementedError("it is a witness, and so serves no job");
  const uint64_t job = request.has_report() ? holder.job() : 0;
  return job == 0 || job == request.job() ? absl::OkStatus()
                                          : absl::NotFoundError("it has gone on to another job");
}

void Server::Show(uint64_t job, std::shared_ptr<const Minutes> minutes) {
  const absl::MutexLock lock(&mutex_);
  job_ = job;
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
