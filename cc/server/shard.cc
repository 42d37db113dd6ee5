#include "cc/server/shard.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/algorithm/choice.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/decoding.h"
#include "cc/codec/parallel.h"
#include "cc/plan/deal.h"
#include "cc/plan/decision.h"

namespace gradwire {
namespace {

using What = proto::ShardRequest::Read;

std::pair<uint32_t, uint64_t> Order(const proto::PushId& id) { return {id.member(), id.serial()}; }

}  // namespace

Shard::Shard(Env& env, std::shared_ptr<const Plan> plan, uint32_t number)
    : plan_(std::move(plan)), tables_(env, *plan_, number) {
  const std::vector<uint32_t> shards = DealParts(*plan_);
  for (uint64_t index = 0; index < shards.size(); ++index) {
    if (shards[index] != number) continue;
    if (slots_.empty() || slots_.back().limit() <= index)
      slots_.emplace_back(*plan_, EndOf(*plan_, index, ends_), index);
    by_index_[index] = &slots_.back();
  }
}

const ShardEnd& Shard::EndOf(const Plan& plan, uint64_t part, Ends& ends) {
  const uint32_t number = plan.parts[part].tensor;
  if (!ends.contains(number)) ends[number] = NewShardEnd(plan, number);
  return *ends[number];
}

size_t Shard::bytes() const {
  size_t total = tables_.bytes();
  for (const Slot& each : slots_) total += each.bytes();
  return total;
}

void Shard::Fence(uint64_t view, proto::ShardReply& reply) {
  const absl::MutexLock lock(&mutex_);
  view_ = std::max(view_, view);
  reply.set_version(reply.has_version() ? std::min(reply.version(), version()) : version());
  std::map<uint64_t, const proto::Decision*> distinct;
  if (current_) distinct[version()] = &current_->decision;
  for (const auto& [rank, each] : last_decisions_) distinct.emplace(each->version(), each.get());
  for (const auto& [number, each] : distinct) *reply.add_decisions() = *each;
}

// The repeat finds the new view at the Holder.
absl::Status Shard::CheckView(const proto::ShardRequest& request) const {
  return request.view() >= view_ ? absl::OkStatus()
                                 : absl::UnavailableError("the job's view has just changed");
}

absl::Status Shard::Load(const proto::ShardRequest& request) {
  const absl::MutexLock lock(&mutex_);
  if (current_) return absl::OkStatus();  // It is a late repeat.
  for (const proto::Piece& piece : request.pieces()) {
    GRADWIRE_ASSIGN_OR_RETURN(Slot* const each, Find(piece.index()));
    GRADWIRE_RETURN_IF_ERROR(each->Load(piece));
  }
  return tables_.Load(request);
}

absl::Status Shard::Push(const proto::ShardRequest& request, Sink sink) {
  if (const std::string& choice = request.push().seal().choice();
      plan_->is_open() && !choice.empty())
    GRADWIRE_RETURN_IF_ERROR(Adopt(choice));
  GRADWIRE_ASSIGN_OR_RETURN(proto::ShardReply reply, Keep(request));
  return request.push().has_seal() ? sink(std::move(reply)) : absl::OkStatus();
}

absl::StatusOr<proto::ShardReply> Shard::Keep(const proto::ShardRequest& request) {
  const proto::PushId& id = request.push().id();
  if (id.rank() >= plan_->spec.workers()) return Invalid("the job has no worker ", id.rank());
  std::optional<uint64_t> not_finite;
  for (const proto::Piece& piece : request.pieces()) {
    GRADWIRE_ASSIGN_OR_RETURN(const Slot* const slot, Find(piece.index()));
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

absl::Status Shard::Read(const proto::ShardRequest& request, Sink sink, bool use_threads) {
  const What& read = request.read();
  if (read.what() == What::NORM) return Measure(request, sink);
  GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<const Commitment> commitment,
                            Advance(request, read.decisions_size()));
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

absl::Status Shard::Write(const proto::ShardRequest& request) {
  const absl::MutexLock lock(&mutex_);
  GRADWIRE_RETURN_IF_ERROR(CheckView(request));
  if (request.write().version() != version() || request.write().serial() < writes_)
    return absl::FailedPreconditionError("other workers have trained on since");
  writes_ = request.write().serial();
  for (const proto::Piece& piece : request.pieces()) {
    GRADWIRE_ASSIGN_OR_RETURN(Slot* const each, Find(piece.index()));
    GRADWIRE_RETURN_IF_ERROR(CheckSegment(piece.segment(), plan_->parts[piece.index()].length));
    if (current_) each->Apply(*current_);
    each->Write(piece.index(), piece.segment());
  }
  return absl::OkStatus();
}

void Shard::CopyInto(Snapshot& snapshot) {
  for (const Slot& each : slots_) each.CopyInto(snapshot);
}

absl::StatusOr<Slot*> Shard::Find(uint64_t part) const {
  const auto found = by_index_.find(part);
  if (found == by_index_.end()) return Invalid("segment ", part, " is not on this shard");
  return found->second;
}

// Only the arithmetic of a step differs under the chosen plan, so the slots keep all they hold.
absl::Status Shard::Adopt(const std::string& choice) {
  const absl::MutexLock lock(&mutex_);
  if (chosen_) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> chosen, PlanChoice(*plan_, choice));
  if (!CanTakeOver(*plan_, *chosen)) return Invalid("a job cannot change to ", Quoted(choice));
  chosen_ = std::move(chosen);
  choice_ = choice;
  for (Slot& each : slots_) each.SetEnd(EndOf(*chosen_, each.limit() - 1, chosen_ends_));
  return absl::OkStatus();
}

// Each reader starts at another table.
void Shard::ApplyToTables(const Commitment& commitment, uint32_t rank, bool use_threads) {
  tables_.DropIdleScans();
  std::deque<TableSlot>& all = tables_.slots();
  const auto apply = [&](size_t turn) {
    all[(turn + rank * all.size() / plan_->spec.workers()) % all.size()].Apply(commitment);
  };
  if (use_threads) ForEachInParallel(all.size(), apply);
  for (size_t turn = 0; !use_threads && turn < all.size(); ++turn) apply(turn);
}

absl::Status Shard::Seal(const proto::ShardRequest::Push::Seal& seal, Stage& stage) {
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
  for (int i = 0; i < seal.tensors_size(); ++i) stage.push->rates[seal.tensors(i)] = seal.rates(i);
  stage.push->update_count = seal.update_count();
  stage.sealed = true;
  return absl::OkStatus();
}

uint64_t Shard::version() const { return current_ ? current_->decision.version() : 0; }

// Adds the pushes that its decision names.
absl::Status Shard::FindPushes(Commitment& commitment) {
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
  return absl::FailedPreconditionError("this shard holds other pushes than the workers voted for");
}

// It also finishes the decision before.
absl::StatusOr<std::shared_ptr<const Commitment>> Shard::Resolve(const proto::Decision& decision) {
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
  if (plan_->spec.two_copies()) {
    const auto shared = std::make_shared<const proto::Decision>(decision);
    for (const auto& push : next->pushes) last_decisions_[push->id.rank()] = shared;
  }
  return next;
}

// Makes the first `count` decisions current in turn, and returns the current one.
absl::StatusOr<std::shared_ptr<const Commitment>> Shard::Advance(const proto::ShardRequest& request,
                                                                 int count) {
  const What& read = request.read();
  const absl::MutexLock lock(&mutex_);
  GRADWIRE_RETURN_IF_ERROR(CheckView(request));
  loaded_ = loaded_ || absl::c_all_of(slots_, [](const Slot& each) { return each.loaded(); });
  if (!loaded_) return absl::FailedPreconditionError("this shard has not been given its weights");
  for (int i = 0; i < count; ++i) {
    if (read.decisions(i).version() <= version()) continue;
    GRADWIRE_ASSIGN_OR_RETURN(current_, Resolve(read.decisions(i)));
  }
  return current_;
}

absl::Status Shard::Measure(const proto::ShardRequest& request, Sink sink) {
  const What& read = request.read();
  if (read.decisions().empty()) return Invalid("there is no update to measure");
  GRADWIRE_RETURN_IF_ERROR(Advance(request, read.decisions_size() - 1).status());
  const proto::Decision& decision = *read.decisions().rbegin();
  proto::ShardReply reply;
  {
    const absl::MutexLock lock(&mutex_);
    GRADWIRE_RETURN_IF_ERROR(CheckView(request));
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

}  // namespace gradwire
