// What a worker asks of the shards about the rows of tables. The functions throw for want of
// memory.

#ifndef GRADWIRE_CC_CLIENT_ROW_CALLS_H_
#define GRADWIRE_CC_CLIENT_ROW_CALLS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/client/client.h"
#include "cc/table/row_scan.h"
#include "cc/table/row_set.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Deals rows out to the shards that own them, in messages of a pipelined size. The client must
// outlive it. Not safe for concurrent use.
class RowBatch {
 public:
  // Each message is a copy of `envelope` with some rows.
  RowBatch(Client& client, proto::ShardRequest envelope);

  void AddGradient(uint32_t table, const RowSet& gradient);

  // Adds stored rows, and sends the batch if it has grown large. Flush must follow the last call.
  // Returns DataLoss for rows that do not fit their table.
  absl::Status Upload(const proto::Rows& rows);
  // Every shard gets the envelope, even if it gets no rows.
  absl::Status Flush();

  // How many messages of rows a shard has got, and the bytes of all.
  uint64_t count(uint32_t shard) const { return counts_[shard]; }
  uint64_t bytes() const { return bytes_; }

  Client::Requests& requests() { return requests_; }

 private:
  // Returns the request that so many more bytes of rows are to go into.
  proto::ShardRequest& RoomFor(uint32_t shard, size_t size);

  Client& client_;
  const proto::ShardRequest envelope_;
  Client::Requests requests_;
  std::vector<size_t> filled_;
  std::vector<uint64_t> counts_;
  uint64_t bytes_ = 0;
};

// A question for the values of some rows, and the way to the answer. Not safe for concurrent use.
class RowQuery {
 public:
  // A message has room for the ids of so many.
  static constexpr size_t kMostIds = 1 << 21;

  // `plan` must outlive this.
  explicit RowQuery(const Plan& plan) : plan_(plan), asked_(plan.shards) {}

  // The values go to `out`, which must last until Take.
  void Add(uint32_t table, absl::Span<const int64_t> ids, float* out);

  size_t ids() const { return ids_; }
  uint64_t answer_bytes() const { return answer_bytes_; }

  // Adds a shard's share of the ids to a request for it.
  void AddTo(uint32_t shard, proto::ShardRequest& request) const;

  // Returns InvalidArgument if the shards have answered with other rows.
  absl::Status Take(const Client::Replies& replies) const;

 private:
  struct Asked {
    uint32_t table;
    std::vector<int64_t> ids;
    std::vector<float*> places;
  };

  const Plan& plan_;
  // By shard.
  std::vector<std::vector<Asked>> asked_;
  size_t ids_ = 0;
  uint64_t answer_bytes_ = 0;
};

// Begins a scan of these shards. They must have applied the client's decisions. Any thread may use
// the result, while another trains.
absl::StatusOr<std::unique_ptr<RowScan>> ScanShards(std::shared_ptr<Client> client,
                                                    const std::vector<uint32_t>& shards,
                                                    const proto::ShardRequest::Scan& request);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_ROW_CALLS_H_
