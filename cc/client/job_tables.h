#ifndef GRADWIRE_CC_CLIENT_JOB_TABLES_H_
#define GRADWIRE_CC_CLIENT_JOB_TABLES_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "cc/client/client.h"
#include "cc/client/row_calls.h"
#include "cc/table/remote_rows.h"

namespace gradwire {

// A worker's view of the tables on its job's shards. It keeps the rows that it has fetched until
// the next step, so that it fetches each once. Safe for concurrent use.
class JobTables : public RemoteRows {
 public:
  // The rows that are to come with a step's answer.
  struct Prefetching {
    RowQuery query;
    std::map<uint32_t, RowSet> rows;
  };

  explicit JobTables(std::shared_ptr<Client> client) : client_(std::move(client)) {}

  // If the worker has lost a job that it may join again, training reads starting values: the step
  // that follows joins it, and drops that batch.
  absl::Status Read(absl::Span<const Wanted> wanted, bool training) override;
  void Prefetch(uint32_t table, absl::Span<const int64_t> ids) override;
  absl::StatusOr<proto::TableState> State(uint32_t table) override;
  absl::StatusOr<std::unique_ptr<RowScan>> Scan(uint32_t table, bool with_state) override;

  // Does ScanShards for the client's last checkpoint, with every table of one shard. `since` has a
  // step for each table, or is empty.
  absl::StatusOr<std::unique_ptr<RowScan>> ScanShard(uint32_t shard,
                                                     const std::vector<uint32_t>& since);

  // The same for all that the shard has, as a copy of it needs.
  absl::StatusOr<std::unique_ptr<RowScan>> ScanForCopy(uint32_t shard);

  // Around a step's Read: returns what has been asked for since the last, and takes the answer in
  // place of the rows that it knew.
  Prefetching TakePrefetching();
  void AfterStep(Prefetching prefetched);

  // Adds the bytes of the lookups for training since the last call.
  void MoveTraffic(proto::Traffic& traffic);

 private:
  absl::Status Fetch(absl::Span<const std::pair<uint32_t, RowSet>> missing, bool training);
  absl::StatusOr<std::unique_ptr<RowScan>> ScanAll(uint32_t table, uint64_t id, bool with_state);
  // One of a worker that has joined again must differ from those of its earlier stay.
  uint64_t NextScan() { return uint64_t{client_->welcome().member()} << 32 | ++scans_; }

  const std::shared_ptr<Client> client_;
  std::atomic<uint32_t> scans_ = 0;
  std::atomic<uint64_t> bytes_up_ = 0;
  std::atomic<uint64_t> bytes_down_ = 0;

  absl::Mutex mutex_;
  // By table.
  std::map<uint32_t, std::vector<RowSet>> known_ ABSL_GUARDED_BY(mutex_);
  std::map<uint32_t, std::vector<int64_t>> ahead_ ABSL_GUARDED_BY(mutex_);
  // Counts the steps, so that what was read before one is not kept after it.
  uint64_t steps_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_JOB_TABLES_H_
