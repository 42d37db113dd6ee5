// How a Shard is copied to another holder.

#include <utility>

#include "cc/algorithm/arithmetic.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/server/shard.h"

namespace gradwire {
namespace {

// The worker that carries a copy holds no more of it than this.
constexpr size_t kExportBytes = 16 * kChunkBytes;

}  // namespace

absl::Status Shard::Export(const proto::ShardRequest& request, Sink sink) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<const Commitment> current, Advance(request, 0));
  const uint64_t first = request.export_copy().first_part();
  proto::ShardReply reply;
  if (first == 0) {
    if (current) ApplyToTables(*current, request.rank(), /*use_threads=*/false);
    proto::ShardCopy::Head& head = *reply.mutable_copy()->mutable_head();
    *head.mutable_spec() = plan_->spec;
    head.set_arithmetic(ArithmeticOf(*plan_));
    if (current) *head.mutable_decision() = current->decision;
    if (current) head.set_update_count(current->update_count);
    const absl::MutexLock lock(&mutex_);
    head.set_choice(choice_);
    head.set_writes(writes_);
  }
  size_t sent = 0;
  size_t filled = 0;
  for (uint64_t part = first; part < plan_->parts.size(); ++part) {
    const auto found = by_index_.find(part);
    if (found == by_index_.end()) continue;
    if (sent >= kExportBytes) {
      reply.mutable_copy()->set_next_part(part);
      break;
    }
    if (current) found->second->Apply(*current);
    for (proto::ShardCopy::Array& array : found->second->Export(part)) {
      filled += array.bytes().size();
      reply.mutable_copy()->mutable_arrays()->Add(std::move(array));
      if (filled < kChunkBytes) continue;
      sent += std::exchange(filled, 0);
      GRADWIRE_RETURN_IF_ERROR(sink(std::exchange(reply, {})));
    }
  }
  return sink(std::move(reply));
}

absl::Status Shard::Import(const proto::ShardCopy& copy) {
  if (copy.has_head()) GRADWIRE_RETURN_IF_ERROR(TakeHead(copy.head()));
  for (const proto::ShardCopy::Array& array : copy.arrays()) {
    GRADWIRE_ASSIGN_OR_RETURN(Slot* const slot, Find(array.part()));
    GRADWIRE_RETURN_IF_ERROR(slot->Import(array));
  }
  proto::ShardRequest rows;
  *rows.mutable_load()->mutable_tables() = copy.tables();
  if (copy.has_rows()) *rows.mutable_load()->add_rows() = copy.rows();
  return tables_.Load(rows);
}

absl::Status Shard::TakeHead(const proto::ShardCopy::Head& head) {
  if (plan_->is_open() && !head.choice().empty()) GRADWIRE_RETURN_IF_ERROR(Adopt(head.choice()));
  const absl::MutexLock lock(&mutex_);
  writes_ = head.writes();
  if (!head.has_decision()) return absl::OkStatus();
  for (Slot& each : slots_) each.SkipTo(head.decision().version());
  for (TableSlot& each : tables_.slots()) each.SkipTo(head.decision().version());
  current_ = std::make_shared<Commitment>(Commitment{head.decision(), {}, head.update_count()});
  return absl::OkStatus();
}

}  // namespace gradwire
