#include "cc/server/holder.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/algorithm/arithmetic.h"
#include "cc/algorithm/choice.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/plan/plan.h"
#include "cc/plan/view.h"
#include "cc/server/shard.h"
#include "cc/server/snapshot.h"

namespace gradwire {
namespace {

constexpr size_t kPastJobsKept = 64;
// A job that has crashed says nothing, and one that validates says nothing for a while.
constexpr absl::Duration kReservation = absl::Minutes(10);

absl::Status NoSnapshot() { return absl::AbortedError("it no longer has the checkpoint's state"); }

absl::Status NoSuchJob() {
  return absl::NotFoundError("it does not know this job, so it has probably been restarted");
}

absl::Status CheckProtocol(uint32_t version) {
  if (version == kProtocolVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("it speaks version ", kProtocolVersion, " of the protocol, and the worker ",
                   version, ". Run the same release of Gradwire everywhere"));
}

absl::StatusOr<std::shared_ptr<Shard>> NewShard(Env& env, const proto::JobSpec& spec,
                                                double max_bytes, const std::string& arithmetic,
                                                uint32_t number) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, MakePlan(spec, max_bytes));
  if (number >= plan->shards) return Invalid("the job has no shard ", number);
  GRADWIRE_RETURN_IF_ERROR(CheckSameArithmetic(*plan, arithmetic));
  return std::make_shared<Shard>(env, plan, number);
}

absl::Status AnswerProbe(size_t wanted, Holder::Sink sink) {
  if (wanted > kMostProbeBytes) return Invalid("a probe has at most ", kMostProbeBytes, " bytes");
  for (size_t sent = 0; sent < wanted; sent += kChunkBytes) {
    proto::ShardReply reply;
    reply.mutable_filler()->resize(std::min(wanted - sent, kChunkBytes));
    GRADWIRE_RETURN_IF_ERROR(sink(std::move(reply)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Holder::Handle(const proto::ShardRequest& request, Sink sink, bool use_threads) {
  return CatchAsStatus([&]() -> absl::Status {
    if (request.has_probe()) return AnswerProbe(request.probe().wanted(), sink);
    absl::Status status = Serve(request, sink, use_threads);
    if (status.ok()) return status;
    std::optional<proto::View> view = ViewAfter(request.job(), request.view());
    if (!view) return status;
    proto::ShardReply newer;
    *newer.mutable_view() = *std::move(view);
    // The caller reads nothing until it has sent the last message of a push.
    if (request.has_push() && !request.push().has_seal())
      return absl::UnavailableError("the job's view has changed");
    return sink(std::move(newer));
  });
}

absl::Status Holder::Serve(const proto::ShardRequest& request, Sink sink, bool use_threads) {
  if (request.has_open()) return Open(request);
  if (request.has_import_copy()) return Import(request);
  if (request.has_fence()) {
    GRADWIRE_ASSIGN_OR_RETURN(proto::ShardReply reply, Fence(request));
    return sink(std::move(reply));
  }
  std::shared_ptr<Shard> shard;
  {
    const absl::MutexLock lock(&mutex_);
    if (request.has_close() && request.job() == job_ && request.view() >= view_.number()) {
      DropAll();
      return absl::OkStatus();
    }
    const Held* held = Find(request);
    if (held == nullptr) return NoSuchJob();
    shard = held->shard;
    last_used_ = env_.Now();
  }
  if (request.has_load()) return shard->Load(request);
  if (request.has_write()) return shard->Write(request);
  if (request.has_look_up()) return shard->tables().LookUp(request, sink);
  if (request.has_scan()) return shard->tables().Scan(request, sink);
  if (request.has_fetch()) return Fetch(request, sink);
  if (request.has_push()) return shard->Push(request, sink);
  if (request.has_export_copy()) return shard->Export(request, sink);
  if (!request.has_read()) return Invalid("the request is of no kind that this server knows");
  GRADWIRE_RETURN_IF_ERROR(shard->Read(request, sink, use_threads));
  return request.read().what() == proto::ShardRequest::Read::SNAPSHOT
             ? TakeSnapshot(request, *shard, sink)
             : absl::OkStatus();
}

Holder::Held* Holder::Find(const proto::ShardRequest& request) {
  const auto found = held_.find(request.shard());
  return request.job() != job_ || request.view() < view_.number() || found == held_.end()
             ? nullptr
             : &found->second;
}

absl::Status Holder::Open(const proto::ShardRequest& request) {
  const proto::ShardRequest::Open& open = request.open();
  GRADWIRE_RETURN_IF_ERROR(CheckProtocol(open.protocol()));
  GRADWIRE_ASSIGN_OR_RETURN(
      std::shared_ptr<Shard> shard,
      NewShard(env_, open.spec(), max_bytes_, open.arithmetic(), request.shard()));
  const absl::MutexLock lock(&mutex_);
  if (absl::c_linear_search(past_jobs_, request.job())) return absl::OkStatus();
  if (request.view() > 0) {
    // A fence has come first.
    if (request.job() != job_ || request.view() != view_.number() ||
        !Holds(view_, host_, request.shard()))
      return NoSuchJob();
  } else if (request.job() != job_) {
    GRADWIRE_RETURN_IF_ERROR(BeginJob(request.job(), open.coordinator()));
  } else if (held_.count(request.shard()) == 0) {
    return Invalid("this server is listed twice");
  }
  held_.emplace(request.shard(), Held{std::move(shard)});
  return absl::OkStatus();
}

absl::Status Holder::BeginJob(uint64_t job, const std::string& coordinator) {
  if (!held_.empty() && coordinator != coordinator_ && env_.Now() - last_used_ < kReservation) {
    return absl::FailedPreconditionError(
        absl::StrCat("it holds a shard of the job whose first server is ", coordinator_,
                     ", and has done work for it in the last ", absl::FormatDuration(kReservation),
                     ". Give each job its own servers, and list them in the same order each time"));
  }
  DropAll();
  job_ = job;
  coordinator_ = coordinator;
  last_used_ = env_.Now();
  return absl::OkStatus();
}

void Holder::DropAll() {
  if (job_ != 0) past_jobs_.push_back(std::exchange(job_, 0));
  if (past_jobs_.size() > kPastJobsKept) past_jobs_.pop_front();
  held_.clear();
  arrivals_.clear();
  view_.Clear();
  host_ = 0;
}

absl::StatusOr<proto::ShardReply> Holder::Fence(const proto::ShardRequest& request) {
  const proto::ShardRequest::Fence& fence = request.fence();
  GRADWIRE_RETURN_IF_ERROR(CheckProtocol(fence.protocol()));
  const absl::MutexLock lock(&mutex_);
  if (request.job() != job_) {
    if (!fence.is_new() || absl::c_linear_search(past_jobs_, request.job())) return NoSuchJob();
    GRADWIRE_RETURN_IF_ERROR(BeginJob(request.job(), fence.coordinator()));
    host_ = fence.host();
  }
  if (fence.view().number() < view_.number()) return NoSuchJob();
  if (fence.host() != host_ && FindHost(fence.view(), host_) != nullptr)
    return fence.is_new() ? Invalid("this server is listed twice") : NoSuchJob();
  if (fence.host() != host_ && !fence.is_new()) return NoSuchJob();
  Follow(fence.view());
  host_ = fence.host();
  proto::ShardReply reply;
  for (const auto& [number, held] : held_) held.shard->Fence(view_.number(), reply);
  return reply;
}

void Holder::Follow(const proto::View& view) {
  if (view.number() == view_.number()) return;
  view_ = view;
  for (auto& [number, arrival] : std::exchange(arrivals_, {}))
    held_.emplace(number, Held{std::move(arrival.shard)});
  for (auto each = held_.begin(); each != held_.end();)
    each = Holds(view_, host_, each->first) ? std::next(each) : held_.erase(each);
}

absl::Status Holder::Import(const proto::ShardRequest& request) {
  const proto::ShardCopy& copy = request.import_copy().copy();
  const std::pair attempt(request.view(), request.import_copy().summons());
  std::shared_ptr<Shard> shard;
  if (copy.has_head()) {
    GRADWIRE_ASSIGN_OR_RETURN(shard, NewShard(env_, copy.head().spec(), max_bytes_,
                                              copy.head().arithmetic(), request.shard()));
    GRADWIRE_RETURN_IF_ERROR(shard->Import(copy));
  }
  // Held to the end, so that a late repeat cannot write to a shard that has begun to count.
  const absl::MutexLock lock(&mutex_);
  if (request.job() != job_ || request.view() != view_.number()) return NoSuchJob();
  const auto found = arrivals_.find(request.shard());
  if (found != arrivals_.end() && found->second.attempt == attempt)
    return shard ? absl::OkStatus() : found->second.shard->Import(copy);
  if (!shard || (found != arrivals_.end() && found->second.attempt > attempt))
    return absl::AbortedError("a later copy has taken this one's place");
  arrivals_[request.shard()] = {std::move(shard), attempt};
  return absl::OkStatus();
}

absl::Status Holder::TakeSnapshot(const proto::ShardRequest& request, Shard& shard, Sink sink) {
  const uint64_t id = request.read().snapshot();
  const absl::MutexLock one_at_a_time(&snapshot_mutex_);
  absl::ReleasableMutexLock lock(&mutex_);
  Held* held = Find(request);
  if (held == nullptr) return NoSnapshot();
  // A repeat that comes late must not take the place of the snapshot that is being fetched.
  const bool repeated = id <= held->last_snapshot;
  if (!repeated) held->snapshot.reset();
  std::shared_ptr<Snapshot> snapshot = held->snapshot;
  lock.Release();
  if (repeated) return snapshot && snapshot->id() == id ? sink(snapshot->List()) : NoSnapshot();

  snapshot = std::make_shared<Snapshot>(id);
  shard.CopyInto(*snapshot);
  {
    const absl::MutexLock publish(&mutex_);
    held = Find(request);
    if (held == nullptr || held->shard.get() != &shard) return NoSnapshot();
    held->snapshot = snapshot;
    held->last_snapshot = id;
    if (snapshot_wait_ == SnapshotWait::kWaiting) snapshot_wait_ = SnapshotWait::kTaken;
  }
  return sink(snapshot->List());
}

absl::Status Holder::Fetch(const proto::ShardRequest& request, Sink sink) {
  std::shared_ptr<const Snapshot> snapshot;
  {
    const absl::MutexLock lock(&mutex_);
    Held* held = Find(request);
    if (held != nullptr && held->snapshot && held->snapshot->id() == request.fetch().snapshot())
      snapshot =
          request.fetch().release() ? std::exchange(held->snapshot, nullptr) : held->snapshot;
  }
  for (const proto::Piece& wanted : request.pieces()) {
    if (!snapshot) return NoSnapshot();
    proto::ShardReply reply;
    GRADWIRE_ASSIGN_OR_RETURN(*reply.add_pieces(), snapshot->Fetch(wanted));
    GRADWIRE_RETURN_IF_ERROR(sink(std::move(reply)));
  }
  return absl::OkStatus();
}

size_t Holder::bytes() const {
  std::vector<std::shared_ptr<Shard>> shards;
  absl::ReleasableMutexLock lock(&mutex_);
  shards.reserve(held_.size());
  for (const auto& [number, held] : held_) shards.push_back(held.shard);
  lock.Release();
  size_t total = 0;
  for (const auto& each : shards) total += each->bytes();
  return total;
}

uint64_t Holder::job() const {
  const absl::MutexLock lock(&mutex_);
  return job_;
}

proto::View Holder::view() const {
  const absl::MutexLock lock(&mutex_);
  return view_;
}

std::optional<proto::View> Holder::ViewAfter(uint64_t job, uint64_t number) const {
  const absl::MutexLock lock(&mutex_);
  if (job != job_ || number >= view_.number()) return std::nullopt;
  return view_;
}

bool Holder::AwaitRelease(absl::Duration longest) {
  const absl::MutexLock lock(&mutex_);
  if (snapshot_wait_ == SnapshotWait::kNone) snapshot_wait_ = SnapshotWait::kWaiting;
  const auto done = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    const bool is_taken = snapshot_wait_ == SnapshotWait::kTaken;
    return absl::c_all_of(held_, [&](const auto& each) {
      const proto::JobSpec& spec = each.second.shard->plan().spec;
      return !spec.two_copies() &&
             ((is_taken && !each.second.snapshot) || !spec.has_checkpoint_every_steps());
    });
  };
  return env_.AwaitFor(mutex_, done, longest);
}

}  // namespace gradwire
