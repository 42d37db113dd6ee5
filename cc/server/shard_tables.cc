#include "cc/server/shard_tables.h"

#include <iterator>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

constexpr uint32_t kCheckpointRank = kMaxWorkers;
constexpr int64_t kMostScansOfARank = 256;
// A checkpoint's scan may wait for other shards' to be written, and so lasts until the next.
constexpr absl::Duration kLongestIdle = absl::Minutes(10);

}  // namespace

ShardTables::ShardTables(Env& env, const Plan& plan, uint32_t shard) : env_(env), plan_(plan) {
  for (uint32_t table = 0; table < plan.tables.size(); ++table)
    slots_.emplace_back(plan, table, shard);
}

size_t ShardTables::bytes() const {
  size_t total = 0;
  for (const TableSlot& slot : slots_) total += slot.store()->State().bytes();
  return total;
}

absl::Status ShardTables::CheckTable(uint32_t table) const {
  return table < slots_.size() ? absl::OkStatus() : Invalid("the job has no table ", table);
}

absl::StatusOr<std::vector<RowSet>> ShardTables::Gradients(
    const proto::ShardRequest& request) const {
  std::vector<RowSet> all;
  for (const proto::StepRows& rows : request.rows()) {
    GRADWIRE_RETURN_IF_ERROR(CheckTable(rows.table()));
    const int64_t width = plan_.tables[rows.table()].options.width;
    if (rows.values().size() != sizeof(float) * width * rows.ids_size())
      return Invalid("a push needs a row for each id");
    all.push_back(RowSet::With(rows.ids(), width, rows.values()));
  }
  return all;
}

absl::Status ShardTables::Load(const proto::ShardRequest& request) {
  const auto& saved = request.load().tables();
  if (saved.empty() && request.load().rows().empty()) return absl::OkStatus();
  if (static_cast<size_t>(saved.size()) != slots_.size())
    return Invalid("the job has ", slots_.size(), " tables, and not ", saved.size());
  for (int table = 0; table < saved.size(); ++table) slots_[table].Restore(saved[table]);
  for (const proto::Rows& rows : request.load().rows()) {
    GRADWIRE_RETURN_IF_ERROR(CheckTable(rows.table()));
    GRADWIRE_RETURN_IF_ERROR(slots_[rows.table()].store()->Load(rows));
  }
  return absl::OkStatus();
}

absl::Status ShardTables::LookUp(const proto::ShardRequest& request, Sink sink) const {
  proto::ShardReply reply;
  size_t bytes = 0;
  for (const proto::StepRows& wanted : request.rows()) {
    GRADWIRE_RETURN_IF_ERROR(CheckTable(wanted.table()));
    const std::shared_ptr<RowStore> store = slots_[wanted.table()].store();
    const size_t width = store->options().width;
    const size_t at_a_time = RowsInAChunk(width);
    for (size_t first = 0; first < static_cast<size_t>(wanted.ids_size()); first += at_a_time) {
      const auto ids = absl::MakeConstSpan(wanted.ids()).subspan(first, at_a_time);
      const RowSet found = RowSet::For(ids, store->options().width);
      store->Read(ids, found.Values());
      proto::StepRows& rows = *reply.add_rows();
      rows.set_table(wanted.table());
      rows.set_values(found.Bytes());
      bytes += found.values.nbytes();
      if (bytes < kChunkBytes) continue;
      GRADWIRE_RETURN_IF_ERROR(sink(std::exchange(reply, {})));
      bytes = 0;
    }
  }
  return bytes > 0 ? sink(std::move(reply)) : absl::OkStatus();
}

absl::Status ShardTables::Scan(const proto::ShardRequest& request, Sink sink) {
  if (request.rank() >= plan_.spec.workers())
    return Invalid("the job has no worker ", request.rank());
  GRADWIRE_ASSIGN_OR_RETURN(proto::ShardReply reply, Serve(request.rank(), request.scan()));
  return sink(std::move(reply));
}

void ShardTables::DropIdleScans() {
  const absl::MutexLock lock(&mutex_);
  for (auto each = scans_.begin(); each != scans_.lower_bound({kCheckpointRank, 0});)
    each =
        env_.Now() - each->second.last_used > kLongestIdle ? scans_.erase(each) : std::next(each);
}

absl::Status ShardTables::Begin(const ScanKey& key, const std::vector<StoreScan::Table>& tables,
                                bool with_state) {
  const auto [rank, id] = key;
  if (tables.empty() || (rank == kCheckpointRank && id <= last_checkpoint_))
    return absl::AbortedError("it no longer has the rows that were being read");
  const auto first = scans_.lower_bound({rank, 0});
  const auto end = scans_.lower_bound({rank + 1, 0});
  if (rank == kCheckpointRank) {
    scans_.erase(first, end);
    last_checkpoint_ = id;
  } else if (std::distance(first, end) >= kMostScansOfARank) {
    return absl::FailedPreconditionError("a worker can export at most 256 tables at once");
  }
  scans_.emplace(key, OpenScan{std::make_unique<StoreScan>(tables, with_state)});
  return absl::OkStatus();
}

absl::StatusOr<proto::ShardReply> ShardTables::Serve(uint32_t rank,
                                                     const proto::ShardRequest::Scan& request) {
  if (static_cast<size_t>(request.tables_size()) > slots_.size())
    return Invalid("a scan names more tables than the job has");
  proto::ShardReply reply;
  std::vector<StoreScan::Table> tables;
  for (const proto::ShardRequest::Scan::Table& each : request.tables()) {
    GRADWIRE_RETURN_IF_ERROR(CheckTable(each.table()));
    tables.push_back({each.table(), slots_[each.table()].store()});
    if (each.has_since()) tables.back().since = each.since();
    if (request.id() == 0) *reply.add_tables() = tables.back().store->State();
  }
  if (request.id() == 0) return reply;
  const absl::MutexLock lock(&mutex_);
  const ScanKey key(request.for_checkpoint() ? kCheckpointRank : rank, request.id());
  if (tables.empty() && !request.has_block()) {
    scans_.erase(key);
    return reply;
  }
  if (scans_.count(key) == 0) GRADWIRE_RETURN_IF_ERROR(Begin(key, tables, request.with_state()));
  OpenScan& open = scans_.at(key);
  open.last_used = env_.Now();
  if (request.has_block()) {
    GRADWIRE_ASSIGN_OR_RETURN(*reply.mutable_block(),
                              open.scan->Block(request.block(), request.only_ids()));
  } else {
    reply.mutable_tables()->Assign(open.scan->tables().begin(), open.scan->tables().end());
    reply.set_blocks(open.scan->blocks());
  }
  return reply;
}

}  // namespace gradwire
