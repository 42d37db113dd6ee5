#include "cc/server/shard.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/algorithm/choice.h"
#include "cc/algorithm/shard_end.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/decoding.h"
#include "cc/codec/parallel.h"
#include "cc/plan/decision.h"
#include "cc/plan/plan.h"
#include "cc/plan/view.h"
#include "cc/server/shard_tables.h"
#include "cc/server/slot.h"
#include "cc/server/snapshot.h"

namespace gradwire {
namespace {

using What = proto::ShardRequest::Read;

constexpr size_t kPastJobsKept = 64;
// A job that has crashed says nothing, and one that validates says nothing for a while.
constexpr absl::Duration kReservation = absl::Minutes(10);

std::pair<uint32_t, uint64_t> Order(const proto::PushId& id) { return {id.member(), id.serial()}; }

absl::Status NoSnapshot() { return absl::AbortedError("it no longer has the checkpoint's state"); }

absl::Status AnswerProbe(size_t wanted, Shard::Sink sink) {
  if (wanted > kMostProbeBytes) return Invalid("a probe has at most ", kMostProbeBytes, " bytes");
  for (size_t sent = 0; sent < wanted; sent += kChunkBytes) {
    proto::ShardReply reply;
    reply.mutable_filler()->resize(std::min(wanted - sent, kChunkBytes));
    GRADWIRE_RETURN_IF_ERROR(sink(std::move(reply)));
  }
  return absl::OkStatus();
}

}  // namespace

// The shard's part of one job.
class Shard::Holding {
 public:
  Holding(Env& env, std::shared_ptr<const Plan> plan, uint32_t shard)
      : plan_(std::move(plan)), tables_(env, *plan_, shard) {
    const View view = View::Deal(*plan_);
    for (uint64_t index = 0; index < view.holders.size(); ++index) {
      if (view.holders[index] != shard) continue;
      const uint32_t number = plan_->parts[index].tensor;
      if (!ends_.contains(number)) ends_[number] = NewShardEnd(*plan_, number);
      if (slots_.empty() || slots_.back().limit() <= index)
        slots_.emplace_back(*plan_, *ends_[number], index);
      by_index_[index] = &slots_.back();
    }
  }

  bool saves() const { return plan_->spec.has_checkpoint_every_steps(); }

  ShardTables& tables() { return tables_; }

  size_t bytes() {
    size_t total = tables_.bytes();
    for (const Slot& each : slots_) total += each.bytes();
    return total;
  }

  absl::Status Load(const proto::ShardRequest& request) {
    const absl::MutexLock lock(&mutex_);
    if (current_) return absl::OkStatus();  // It is a late repeat.
    for (const proto::Piece& piece : request.pieces()) {
      GRADWIRE_ASSIGN_OR_RETURN(Slot* const each, Find(piece));
      GRADWIRE_RETURN_IF_ERROR(each->Load(piece));
    }
    return tables_.Load(request);
  }

  absl::Status Push(const proto::ShardRequest& request, Sink sink) {
    if (const std::string& choice = request.push().seal().choice();
        plan_->is_open() && !choice.empty())
      GRADWIRE_RETURN_IF_ERROR(Adopt(choice));
    GRADWIRE_ASSIGN_OR_RETURN(proto::ShardReply reply, Keep(request));
    return request.push().has_seal() ? sink(std::move(reply)) : absl::OkStatus();
  }

  absl::StatusOr<proto::ShardReply> Keep(const proto::ShardRequest& request) {
    const proto::PushId& id = request.push().id();
    if (id.rank() >= plan_->spec.workers()) return Invalid("the job has no worker ", id.rank());
    std::optional<uint64_t> not_finite;
    for (const proto::Piece& piece : request.pieces()) {
      GRADWIRE_ASSIGN_OR_RETURN(const Slot* const slot, Find(piece));
      const auto decoded =
          DecodedSegment::Of(piece.segment(), plan_->LengthOf(piece.index(), piece.segment()));
      if (!decoded.ok()) return Annotate(absl::StrCat("segment ", piece.index()), decoded.status());
      if (!not_finite && !slot->end().IsUsable(*decoded)) not_finite = piece.index();
    }

    GRADWIRE_ASSIGN_OR_RETURN(std::vector<RowSet> rows, tables_.Gradients(request));
    const absl::MutexLock lock(&stages_mutex_);
    Stage& stage = stages_[id.rank()];
    if (!stage.push || Order(stage.push->id) < Order(id))
      stage = {std::make_shared<StagedPush>(StagedPush{id})};
    if (Order(stage.push->id) != Order(id))
      return absl::AbortedError("a later push has taken this one's place");
    if (!stage.sealed) {
      for (const proto::Piece& piece : request.pieces())
        stage.push->segments[piece.index()] = piece.segment();
      for (int i = 0; i < request.rows_size(); ++i)
        stage.push->rows[request.rows(i).table()][request.push().rows_before() + i] =
            std::move(rows[i]);
      if (!stage.not_finite) stage.not_finite = not_finite;
      if (request.push().has_seal()) GRADWIRE_RETURN_IF_ERROR(Seal(request.push().seal(), stage));
    }
    proto::ShardReply reply;
    if (stage.not_finite) reply.set_not_finite(*stage.not_finite);
    return reply;
  }

  absl::Status Read(const proto::ShardRequest& request, Sink sink, bool use_threads) {
    const What& read = request.read();
    if (read.what() == What::NORM) return Measure(read, sink);
    GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<const Commitment> commitment,
                              Advance(read, read.decisions_size()));
    // A synchronous job gets past a reader only by giving it up.
    if (plan_->synchronous && read.what() == What::DOWNLINK && !read.decisions().empty() &&
        commitment && read.decisions().rbegin()->version() < commitment->decision.version())
      return absl::AbortedError("the job has gone on without this worker");
    Commitment last{read.unsent()};
    GRADWIRE_RETURN_IF_ERROR(FindPushes(last));
    last.decision.set_settles(true);
    last.decision.set_members(std::max<size_t>(last.pushes.size(), 1));
    const auto visit = [&](size_t turn, proto::ShardReply* reply) {
      // Each reader starts at another place, and so does another part of the work.
      Slot& each =
          slots_[(turn + request.rank() * slots_.size() / plan_->spec.workers()) % slots_.size()];
      if (commitment) each.Apply(*commitment);
      if (reply != nullptr) each.Read(read, request.rank(), last, *reply);
    };
    if (commitment) ApplyToTables(*commitment, request.rank(), use_threads);
    if (use_threads) ForEachInParallel(slots_.size(), [&](size_t turn) { visit(turn, nullptr); });
    proto::ShardReply reply;
    size_t bytes = 0;
    for (size_t turn = 0; turn < slots_.size(); ++turn) {
      proto::ShardReply more;
      visit(turn, &more);
      reply.mutable_square_sums()->insert(more.square_sums().begin(), more.square_sums().end());
      for (proto::Piece& piece : *more.mutable_pieces()) {
        bytes += piece.ByteSizeLong();
        reply.mutable_pieces()->Add(std::move(piece));
        if (bytes < kChunkBytes) continue;
        GRADWIRE_RETURN_IF_ERROR(sink(std::exchange(reply, {})));
        bytes = 0;
      }
    }
    for (const TableSlot& each : tables_.slots()) {
      if (read.what() == What::DOWNLINK) each.AddLastSums(reply);
    }
    if (reply.ByteSizeLong() > 0) GRADWIRE_RETURN_IF_ERROR(sink(std::move(reply)));
    return tables_.LookUp(request, sink);
  }

  absl::Status Write(const proto::ShardRequest& request) {
    const absl::MutexLock lock(&mutex_);
    if (request.write().version() != version() || request.write().serial() < writes_)
      return absl::FailedPreconditionError("other workers have trained on since");
    writes_ = request.write().serial();
    for (const proto::Piece& piece : request.pieces()) {
      GRADWIRE_ASSIGN_OR_RETURN(Slot* const each, Find(piece));
      GRADWIRE_RETURN_IF_ERROR(CheckSegment(piece.segment(), plan_->parts[piece.index()].length));
      if (current_) each->Apply(*current_);
      each->Write(piece.index(), piece.segment());
    }
    return absl::OkStatus();
  }

  // Requires that the reader's decisions have been applied.
  void CopyInto(Snapshot& snapshot) {
    for (const Slot& each : slots_) each.CopyInto(snapshot);
  }

 private:
  // By the tensor's number.
  using Ends = absl::flat_hash_map<uint32_t, std::unique_ptr<ShardEnd>>;

  // A worker's latest push. Keeping only that one bounds the memory.
  struct Stage {
    std::shared_ptr<StagedPush> push;
    bool sealed = false;
    std::optional<uint64_t> not_finite;
  };

  absl::StatusOr<Slot*> Find(const proto::Piece& piece) const {
    const auto found = by_index_.find(piece.index());
    if (found == by_index_.end())
      return Invalid("segment ", piece.index(), " is not on this shard");
    return found->second;
  }

  // Only the arithmetic of a step differs under the chosen plan, so the slots keep all they hold.
  absl::Status Adopt(const std::string& choice) {
    const absl::MutexLock lock(&mutex_);
    if (chosen_) return absl::OkStatus();
    GRADWIRE_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> chosen, PlanChoice(*plan_, choice));
    if (!CanTakeOver(*plan_, *chosen)) return Invalid("a job cannot change to ", Quoted(choice));
    chosen_ = std::move(chosen);
    for (Slot& each : slots_) {
      const uint32_t number = plan_->parts[each.limit() - 1].tensor;
      if (!chosen_ends_.contains(number)) chosen_ends_[number] = NewShardEnd(*chosen_, number);
      each.SetEnd(*chosen_ends_[number]);
    }
    return absl::OkStatus();
  }

  // Each reader starts at another table.
  void ApplyToTables(const Commitment& commitment, uint32_t rank, bool use_threads) {
    tables_.DropIdleScans();
    std::deque<TableSlot>& all = tables_.slots();
    const auto apply = [&](size_t turn) {
      all[(turn + rank * all.size() / plan_->spec.workers()) % all.size()].Apply(commitment);
    };
    if (use_threads) ForEachInParallel(all.size(), apply);
    for (size_t turn = 0; !use_threads && turn < all.size(); ++turn) apply(turn);
  }

  static absl::Status Seal(const proto::ShardRequest::Push::Seal& seal, Stage& stage) {
    size_t rows = 0;
    for (const auto& [table, each] : stage.push->rows) rows += each.size();
    if (seal.pieces() != stage.push->segments.size() || seal.rows() != rows) {
      return absl::UnavailableError(absl::StrCat("only ", stage.push->segments.size() + rows,
                                                 " of a push's ", seal.pieces() + seal.rows(),
                                                 " pieces arrived"));
    }
    if (seal.tensors_size() != seal.rates_size() || seal.update_count() < 1 ||
        !absl::c_all_of(seal.rates(), [](double rate) { return std::isfinite(rate); })) {
      return Invalid("a push needs a count of at least 1, and a finite rate for each tensor");
    }
    for (int i = 0; i < seal.tensors_size(); ++i)
      stage.push->rates[seal.tensors(i)] = seal.rates(i);
    stage.push->update_count = seal.update_count();
    stage.sealed = true;
    return absl::OkStatus();
  }

  uint64_t version() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return current_ ? current_->decision.version() : 0;
  }

  // Adds the pushes that its decision names.
  absl::Status FindPushes(Commitment& commitment) {
    const absl::MutexLock lock(&stages_mutex_);
    proto::Decision held;
    uint32_t rank = 0;
    for (const proto::Decision::Ranks& run : commitment.decision.runs()) {
      if (run.begin() < rank || run.end() <= run.begin()) return Invalid("ranks are out of order");
      for (rank = run.begin(); rank < run.end(); ++rank) {
        const auto found = stages_.find(rank);
        if (found == stages_.end() || !found->second.sealed || found->second.not_finite) {
          return absl::FailedPreconditionError(
              absl::StrCat("this shard does not hold the push of worker ", rank));
        }
        AddPush(found->second.push->id, held);
        commitment.pushes.push_back(found->second.push);
      }
    }
    if (held.digest() == commitment.decision.digest()) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "this shard holds other pushes than the workers voted for");
  }

  // It also finishes the decision before.
  absl::StatusOr<std::shared_ptr<const Commitment>> Resolve(const proto::Decision& decision)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (decision.version() != version() + 1) {
      return absl::FailedPreconditionError(
          absl::StrCat("update ", decision.version(), " cannot follow update ", version()));
    }
    if (decision.runs().empty() || decision.members() < 1 || decision.position().steps() < 0 ||
        !std::isfinite(decision.clip_factor())) {
      return Invalid("update ", decision.version(), " is malformed");
    }
    auto next = std::make_shared<Commitment>(Commitment{decision});
    GRADWIRE_RETURN_IF_ERROR(FindPushes(*next));
    next->update_count = next->pushes[0]->update_count;
    if (!plan_->synchronous && current_) {
      // Each push is an update here, and bias corrections must count them all.
      next->update_count =
          std::max(next->update_count - 1, std::min(current_->update_count, int64_t{1} << 62)) + 1;
    }
    next->begins_view = decision.epoch() != (current_ ? current_->decision.epoch() : 0);
    for (Slot& each : slots_) {
      if (current_) each.Apply(*current_);
    }
    if (current_) ApplyToTables(*current_, /*rank=*/0, /*use_threads=*/false);
    return next;
  }

  // Makes the first `count` decisions current in turn, and returns the current one.
  absl::StatusOr<std::shared_ptr<const Commitment>> Advance(const What& read, int count) {
    const absl::MutexLock lock(&mutex_);
    loaded_ = loaded_ || absl::c_all_of(slots_, [](const Slot& each) { return each.loaded(); });
    if (!loaded_) return absl::FailedPreconditionError("this shard has not been given its weights");
    for (int i = 0; i < count; ++i) {
      if (read.decisions(i).version() <= version()) continue;
      GRADWIRE_ASSIGN_OR_RETURN(current_, Resolve(read.decisions(i)));
    }
    return current_;
  }

  absl::Status Measure(const What& read, Sink sink) {
    if (read.decisions().empty()) return Invalid("there is no update to measure");
    GRADWIRE_RETURN_IF_ERROR(Advance(read, read.decisions_size() - 1).status());
    const proto::Decision& decision = *read.decisions().rbegin();
    proto::ShardReply reply;
    {
      const absl::MutexLock lock(&mutex_);
      if (decision.version() < measured_version_)
        return absl::AbortedError("the job has gone on without this worker");
      if (decision.version() > measured_version_) {
        GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<const Commitment> commitment,
                                  Resolve(decision));
        measured_.Clear();
        for (const Slot& each : slots_) each.Measure(*commitment, measured_);
        for (const TableSlot& each : tables_.slots()) each.Measure(*commitment, measured_);
        measured_version_ = decision.version();
      }
      reply = measured_;
    }
    return sink(std::move(reply));
  }

  const std::shared_ptr<const Plan> plan_;
  ShardTables tables_;
  Ends ends_;
  std::deque<Slot> slots_;
  absl::flat_hash_map<uint64_t, Slot*> by_index_;

  // Taken before a slot's.
  absl::Mutex mutex_;
  std::shared_ptr<const Plan> chosen_ ABSL_GUARDED_BY(mutex_);
  Ends chosen_ends_ ABSL_GUARDED_BY(mutex_);
  bool loaded_ ABSL_GUARDED_BY(mutex_) = false;
  std::shared_ptr<const Commitment> current_ ABSL_GUARDED_BY(mutex_);
  uint64_t writes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t measured_version_ ABSL_GUARDED_BY(mutex_) = 0;
  proto::ShardReply measured_ ABSL_GUARDED_BY(mutex_);

  absl::Mutex stages_mutex_ ABSL_ACQUIRED_AFTER(mutex_);
  absl::flat_hash_map<uint32_t, Stage> stages_ ABSL_GUARDED_BY(stages_mutex_);
};

absl::Status Shard::Handle(const proto::ShardRequest& request, Sink sink, bool use_threads) {
  return CatchAsStatus([&]() -> absl::Status {
    if (request.has_open()) return Open(request.job(), request.open());
    if (request.has_probe()) return AnswerProbe(request.probe().wanted(), sink);
    std::shared_ptr<Holding> holding;
    {
      const absl::MutexLock lock(&mutex_);
      if (!holding_ || request.job() != job_)
        return absl::NotFoundError("it does not know this job, so it has probably been restarted");
      holding = holding_;
      last_used_ = env_.Now();
      if (request.has_close()) {
        holding_.reset();
        snapshot_.reset();
        return absl::OkStatus();
      }
    }
    if (request.has_load()) return holding->Load(request);
    if (request.has_write()) return holding->Write(request);
    if (request.has_look_up()) return holding->tables().LookUp(request, sink);
    if (request.has_scan()) return holding->tables().Scan(request, sink);
    if (request.has_fetch()) return Fetch(request, sink);
    if (request.has_push()) return holding->Push(request, sink);
    if (!request.has_read()) return Invalid("the request is of no kind that this server knows");
    GRADWIRE_RETURN_IF_ERROR(holding->Read(request, sink, use_threads));
    return request.read().what() == What::SNAPSHOT
               ? TakeSnapshot(*holding, request.read().snapshot(), sink)
               : absl::OkStatus();
  });
}

absl::Status Shard::TakeSnapshot(Holding& holding, uint64_t id, Sink sink) {
  const absl::MutexLock one_at_a_time(&snapshot_mutex_);
  absl::ReleasableMutexLock lock(&mutex_);
  // A repeat that comes late must not take the place of the snapshot that is being fetched.
  const bool repeated = id <= last_snapshot_;
  if (!repeated) snapshot_.reset();
  std::shared_ptr<Snapshot> snapshot = snapshot_;
  lock.Release();
  if (repeated) return snapshot && snapshot->id() == id ? sink(snapshot->List()) : NoSnapshot();

  snapshot = std::make_shared<Snapshot>(id);
  holding.CopyInto(*snapshot);
  {
    const absl::MutexLock publish(&mutex_);
    if (holding_.get() != &holding) return NoSnapshot();
    snapshot_ = snapshot;
    last_snapshot_ = id;
    if (snapshot_wait_ == SnapshotWait::kWaiting) snapshot_wait_ = SnapshotWait::kTaken;
  }
  return sink(snapshot->List());
}

absl::Status Shard::Fetch(const proto::ShardRequest& request, Sink sink) {
  std::shared_ptr<const Snapshot> snapshot;
  {
    const absl::MutexLock lock(&mutex_);
    if (snapshot_ && snapshot_->id() == request.fetch().snapshot())
      snapshot = request.fetch().release() ? std::exchange(snapshot_, nullptr) : snapshot_;
  }
  for (const proto::Piece& wanted : request.pieces()) {
    if (!snapshot) return NoSnapshot();
    proto::ShardReply reply;
    GRADWIRE_ASSIGN_OR_RETURN(*reply.add_pieces(), snapshot->Fetch(wanted));
    GRADWIRE_RETURN_IF_ERROR(sink(std::move(reply)));
  }
  return absl::OkStatus();
}

size_t Shard::bytes() const {
  absl::ReleasableMutexLock lock(&mutex_);
  const std::shared_ptr<Holding> holding = holding_;
  lock.Release();
  return holding ? holding->bytes() : 0;
}

bool Shard::AwaitCheckpoint(absl::Duration longest) {
  const absl::MutexLock lock(&mutex_);
  if (snapshot_wait_ == SnapshotWait::kNone) snapshot_wait_ = SnapshotWait::kWaiting;
  const auto done = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return (snapshot_wait_ == SnapshotWait::kTaken && !snapshot_) || !holding_ ||
           !holding_->saves();
  };
  return env_.AwaitFor(mutex_, done, longest);
}

absl::Status Shard::Open(uint64_t job, const proto::ShardRequest::Open& open) {
  if (open.protocol() != kProtocolVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it speaks version ", kProtocolVersion, " of the protocol, and the worker ",
                     open.protocol(), ". Run the same release of Gradwire everywhere"));
  }
  GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan,
                            MakePlan(open.spec(), max_bytes_));
  if (open.shard() >= plan->shards) return Invalid("the job has no shard ", open.shard());
  const absl::MutexLock lock(&mutex_);
  if (job == job_ && open.shard() != shard_) return Invalid("this server is listed twice");
  if (job == job_ || absl::c_linear_search(past_jobs_, job)) return absl::OkStatus();
  if (holding_ && open.coordinator() != coordinator_ && env_.Now() - last_used_ < kReservation) {
    return absl::FailedPreconditionError(
        absl::StrCat("it holds a shard of the job whose first server is ", coordinator_,
                     ", and has done work for it in the last ", absl::FormatDuration(kReservation),
                     ". Give each job its own servers, and list them in the same order each time"));
  }
  coordinator_ = open.coordinator();
  last_used_ = env_.Now();
  holding_ = std::make_shared<Holding>(env_, plan, open.shard());
  past_jobs_.push_back(std::exchange(job_, job));
  shard_ = open.shard();
  snapshot_.reset();
  last_snapshot_ = 0;
  if (past_jobs_.size() > kPastJobsKept) past_jobs_.pop_front();
  return absl::OkStatus();
}

}  // namespace gradwire
