#include "cc/client/job_tables.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "cc/base/status_macros.h"
#include "cc/table/distinct_ids.h"
#include "cc/table/row_store.h"

namespace gradwire {
namespace {

// Numbers the rows of `sets`, which may repeat an id, and then the ids of `wanted`. Returns those
// numbers, and adds the address of each distinct row that the sets have to `rows`.
std::vector<uint32_t> Match(absl::Span<const RowSet> sets, absl::Span<const int64_t> wanted,
                            size_t width, std::vector<const float*>& rows) {
  size_t most = wanted.size();
  for (const RowSet& each : sets) most += each.Ids().size();
  DistinctIds distinct(most);
  for (const RowSet& each : sets) {
    const std::vector<uint32_t> numbers = distinct.Add(each.Ids());
    rows.resize(distinct.ids().size());
    for (size_t i = 0; i < numbers.size(); ++i) rows[numbers[i]] = each.Values() + i * width;
  }
  return distinct.Add(wanted);
}

bool IsJust(absl::Span<const RowSet> sets, absl::Span<const int64_t> ids) {
  return sets.size() == 1 && sets[0].Ids() == ids;
}

std::vector<int64_t> Missing(absl::Span<const RowSet> known, absl::Span<const int64_t> wanted,
                             size_t width) {
  if (known.empty()) return {wanted.begin(), wanted.end()};
  std::vector<int64_t> missing;
  if (IsJust(known, wanted)) return missing;
  std::vector<const float*> rows;
  const std::vector<uint32_t> numbers = Match(known, wanted, width, rows);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (numbers[i] >= rows.size()) missing.push_back(wanted[i]);
  }
  return missing;
}

at::Tensor ValuesOf(absl::Span<const RowSet> known, absl::Span<const int64_t> wanted,
                    size_t width) {
  if (IsJust(known, wanted)) return known[0].values;
  const RowSet result = RowSet::For(wanted, static_cast<int64_t>(width));
  std::vector<const float*> rows;
  float* next = result.Values();
  for (const uint32_t number : Match(known, wanted, width, rows))
    next = std::copy_n(rows.at(number), width, next);
  return result.values;
}

}  // namespace

absl::Status JobTables::Read(absl::Span<const Wanted> wanted, bool training) {
  absl::ReleasableMutexLock lock(&mutex_);
  std::map<uint32_t, std::vector<RowSet>> known = known_;
  const uint64_t steps = steps_;
  lock.Release();
  const auto width_of = [&](uint32_t table) { return client_->plan().tables[table].options.width; };
  std::vector<std::pair<uint32_t, RowSet>> fetched;
  for (const auto& [table, rows] : wanted) {
    const std::vector<int64_t> missing = Missing(known[table], rows->Ids(), width_of(table));
    if (missing.empty()) continue;
    fetched.emplace_back(table, known[table].emplace_back(RowSet::For(missing, width_of(table))));
  }
  if (const absl::Status status = Fetch(fetched, training); !status.ok()) {
    if (!training || !client_->MayRejoin()) return status;
    for (const auto& [table, rows] : fetched)
      RowStore(client_->plan().tables[table].options).Read(rows.Ids(), rows.Values());
  }
  for (const auto& [table, rows] : wanted)
    rows->values = ValuesOf(known[table], rows->Ids(), width_of(table));
  const bool keeps = training && client_->status().ok();
  const absl::MutexLock keeping(&mutex_);
  for (const auto& [table, rows] : fetched) {
    if (keeps && steps == steps_) known_[table].push_back(rows);
  }
  return absl::OkStatus();
}

absl::Status JobTables::Fetch(absl::Span<const std::pair<uint32_t, RowSet>> missing,
                              bool training) {
  const Plan& plan = client_->plan();
  std::vector<RowQuery> queries;
  for (const auto& [table, rows] : missing) {
    for (size_t first = 0; first < rows.Ids().size(); first += RowQuery::kMostIds) {
      const absl::Span<const int64_t> ids = rows.Ids().subspan(first, RowQuery::kMostIds);
      if (queries.empty() || queries.back().ids() + ids.size() > RowQuery::kMostIds)
        queries.emplace_back(plan);
      queries.back().Add(table, ids, rows.Values() + first * plan.tables[table].options.width);
    }
  }
  for (const RowQuery& query : queries) {
    Client::Requests requests(plan.shards);
    for (uint32_t shard = 0; shard < plan.shards; ++shard) {
      proto::ShardRequest request;
      request.mutable_look_up();
      query.AddTo(shard, request);
      if (!request.rows().empty()) requests[shard].push_back(std::move(request));
    }
    GRADWIRE_ASSIGN_OR_RETURN(const Client::Replies replies, client_->Call(std::move(requests)));
    if (const absl::Status status = query.Take(replies); !status.ok()) return client_->Fail(status);
    bytes_up_ += training ? query.ids() * sizeof(int64_t) : 0;
    bytes_down_ += training ? query.answer_bytes() : 0;
  }
  return absl::OkStatus();
}

void JobTables::Prefetch(uint32_t table, absl::Span<const int64_t> ids) {
  const absl::MutexLock lock(&mutex_);
  std::vector<int64_t>& ahead = ahead_[table];
  if (ahead.size() < RowQuery::kMostIds) ahead.insert(ahead.end(), ids.begin(), ids.end());
}

JobTables::Prefetching JobTables::TakePrefetching() {
  Prefetching prefetching{RowQuery(client_->plan())};
  const absl::MutexLock lock(&mutex_);
  for (const auto& [table, ids] : std::exchange(ahead_, {})) {
    DistinctIds distinct(ids.size());
    distinct.Add(ids);
    const auto some = distinct.ids().subspan(0, RowQuery::kMostIds - prefetching.query.ids());
    const RowSet& rows = prefetching.rows[table] =
        RowSet::For(some, client_->plan().tables[table].options.width);
    prefetching.query.Add(table, rows.Ids(), rows.Values());
  }
  return prefetching;
}

void JobTables::AfterStep(Prefetching prefetched) {
  bytes_up_ += prefetched.query.ids() * sizeof(int64_t);
  bytes_down_ += prefetched.query.answer_bytes();
  const absl::MutexLock lock(&mutex_);
  ++steps_;
  known_.clear();
  for (auto& [table, rows] : prefetched.rows) known_[table].push_back(std::move(rows));
}

void JobTables::MoveTraffic(proto::Traffic& traffic) {
  traffic.set_up(traffic.up() + bytes_up_.exchange(0));
  traffic.set_down(traffic.down() + bytes_down_.exchange(0));
}

absl::StatusOr<proto::TableState> JobTables::State(uint32_t table) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto scan, ScanAll(table, /*id=*/0, /*with_state=*/false));
  return scan->tables()[0];
}

absl::StatusOr<std::unique_ptr<RowScan>> JobTables::Scan(uint32_t table, bool with_state) {
  return ScanAll(table, NextScan(), with_state);
}

absl::StatusOr<std::unique_ptr<RowScan>> JobTables::ScanAll(uint32_t table, uint64_t id,
                                                            bool with_state) {
  proto::ShardRequest::Scan request;
  request.set_id(id);
  request.set_with_state(with_state);
  request.add_tables()->set_table(table);
  std::vector<uint32_t> shards(client_->plan().shards);
  absl::c_iota(shards, 0);
  return ScanShards(client_, shards, request);
}

absl::StatusOr<std::unique_ptr<RowScan>> JobTables::ScanForCopy(uint32_t shard) {
  proto::ShardRequest::Scan request;
  request.set_id(NextScan());
  request.set_with_state(true);
  for (uint32_t table = 0; table < client_->plan().tables.size(); ++table)
    request.add_tables()->set_table(table);
  return ScanShards(client_, {shard}, request);
}

absl::StatusOr<std::unique_ptr<RowScan>> JobTables::ScanShard(uint32_t shard,
                                                              const std::vector<uint32_t>& since) {
  proto::ShardRequest::Scan request;
  request.set_id(client_->last_checkpoint());
  request.set_for_checkpoint(true);
  request.set_with_state(true);
  for (uint32_t table = 0; table < client_->plan().tables.size(); ++table) {
    proto::ShardRequest::Scan::Table& each = *request.add_tables();
    each.set_table(table);
    if (!since.empty()) each.set_since(since[table]);
  }
  return ScanShards(client_, {shard}, request);
}

}  // namespace gradwire
