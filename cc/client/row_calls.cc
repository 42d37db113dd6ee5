#include "cc/client/row_calls.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/kernels/sum_rows.h"
#include "cc/table/id_hash.h"
#include "cc/table/table_proto.h"

namespace gradwire {
namespace {

constexpr uint64_t kUploadBatchBytes = 16 << 20;

// Returns the places of each shard's ids, in order.
std::map<uint32_t, std::vector<uint32_t>> Deal(const Plan& plan, uint32_t table,
                                               absl::Span<const int64_t> ids) {
  const IdHash hash(plan.tables[table].options);
  std::map<uint32_t, std::vector<uint32_t>> by_shard;
  std::array<std::vector<uint32_t>*, kBuckets> by_bucket{};
  for (uint32_t place = 0; place < ids.size(); ++place) {
    const uint32_t bucket = IdHash::BucketOf(hash(ids[place]));
    if (by_bucket[bucket] == nullptr) by_bucket[bucket] = &by_shard[plan.ShardOf(table, bucket)];
    by_bucket[bucket]->push_back(place);
  }
  return by_shard;
}

template <class T>
void Pick(const T* from, size_t width, absl::Span<const uint32_t> places,
          google::protobuf::RepeatedField<T>& to) {
  const auto size = static_cast<int>(places.size() * width);
  if (size == 0) return;
  to.Reserve(size);
  T* next = to.AddNAlreadyReserved(size);
  for (const uint32_t place : places) next = std::copy_n(from + place * width, width, next);
}

// The chunks may end in the middle of a row.
void Scatter(const absl::Cord& values, size_t row_bytes, float* const* places) {
  size_t filled = 0;
  for (absl::string_view chunk : values.Chunks()) {
    while (!chunk.empty()) {
      const size_t size = chunk.copy(reinterpret_cast<char*>(*places) + filled, row_bytes - filled);
      chunk.remove_prefix(size);
      filled += size;
      if (filled < row_bytes) continue;
      filled = 0;
      ++places;
    }
  }
}

class ShardScan : public RowScan {
 public:
  ShardScan(std::shared_ptr<Client> client, proto::ShardRequest::Scan request)
      : client_(std::move(client)), request_(std::move(request)) {}

  // If this fails the client has ended, and the next scan or job frees them.
  ~ShardScan() override {
    CatchAsStatus([&] { return Call(shards_, Following()).status(); }).IgnoreError();
  }

  absl::Status Begin(const std::vector<uint32_t>& shards) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::vector<proto::ShardReply> replies, Call(shards, request_));
    if (request_.id() != 0) shards_ = shards;
    tables_.resize(request_.tables_size());
    for (const proto::ShardReply& reply : replies) {
      if (reply.tables_size() != request_.tables_size()) return Invalid("a shard has other tables");
      for (int i = 0; i < reply.tables_size(); ++i) AddShare(reply.tables(i), tables_[i]);
      ends_.push_back(blocks_ += reply.blocks());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<proto::Rows> Block(uint64_t number, bool only_ids) override {
    const size_t turn = absl::c_upper_bound(ends_, number) - ends_.begin();
    proto::ShardRequest::Scan request = Following();
    request.set_block(number - (turn == 0 ? 0 : ends_[turn - 1]));
    request.set_only_ids(only_ids);
    GRADWIRE_ASSIGN_OR_RETURN(std::vector<proto::ShardReply> replies,
                              Call({shards_.at(turn)}, request));
    const auto is_asked = [&](const proto::Rows& rows) {
      return absl::c_any_of(request_.tables(),
                            [&](const auto& each) { return each.table() == rows.table(); }) &&
             rows.values_size() ==
                 (only_ids ? 0
                           : rows.ids_size() * client_->plan().tables[rows.table()].options.width);
    };
    if (!is_asked(replies[0].block()))
      return Invalid("shard ", shards_[turn], " sent other rows than it was asked for");
    return std::move(*replies[0].mutable_block());
  }

 private:
  proto::ShardRequest::Scan Following() const {
    proto::ShardRequest::Scan request;
    request.set_id(request_.id());
    request.set_for_checkpoint(request_.for_checkpoint());
    return request;
  }

  absl::StatusOr<std::vector<proto::ShardReply>> Call(const std::vector<uint32_t>& shards,
                                                      const proto::ShardRequest::Scan& scan) {
    Client::Requests requests(client_->plan().shards);
    for (const uint32_t shard : shards) *requests[shard].emplace_back().mutable_scan() = scan;
    GRADWIRE_ASSIGN_OR_RETURN(Client::Replies replies, client_->Call(std::move(requests)));
    std::vector<proto::ShardReply> each;
    for (const uint32_t shard : shards) {
      if (replies[shard].size() != 1) return Invalid("shard ", shard, " did not answer a scan");
      each.push_back(std::move(replies[shard][0]));
    }
    return each;
  }

  const std::shared_ptr<Client> client_;
  const proto::ShardRequest::Scan request_;
  std::vector<uint32_t> shards_;
  // The number of the block after each shard's last.
  std::vector<uint64_t> ends_;
};

}  // namespace

RowBatch::RowBatch(Client& client, proto::ShardRequest envelope)
    : client_(client),
      envelope_(std::move(envelope)),
      requests_(client.plan().shards),
      filled_(requests_.size()),
      counts_(requests_.size()) {}

void RowBatch::AddGradient(uint32_t table, const RowSet& gradient) {
  const size_t width = client_.plan().tables[table].options.width;
  for (const auto& [shard, all] : Deal(client_.plan(), table, gradient.Ids())) {
    for (size_t first = 0; first < all.size(); first += RowsInAChunk(width)) {
      const auto places = absl::MakeConstSpan(all).subspan(first, RowsInAChunk(width));
      proto::StepRows rows;
      rows.set_table(table);
      Pick(gradient.Ids().data(), 1, places, *rows.mutable_ids());
      const RowSet own = RowSet::For(rows.ids(), static_cast<int64_t>(width));
      SumRows({places.size(), width, gradient.Values(), width, own.Values(), width, places.data()},
              0);
      rows.set_values(own.Bytes());
      proto::ShardRequest& request = RoomFor(shard, rows.ByteSizeLong());
      request.mutable_rows()->Add(std::move(rows));
    }
  }
}

absl::Status RowBatch::Upload(const proto::Rows& rows) {
  const Plan::Table& table = client_.plan().tables.at(rows.table());
  const size_t size = rows.ids_size();
  const size_t width = table.options.width;
  const size_t state_width = rows.state().empty() ? 0 : table.optimizer.RowStateWidth(width);
  if (!HasSizes(rows, width, state_width))
    return AboutTable(table.options.name, absl::DataLossError("some rows do not fit it"));
  std::map<uint32_t, proto::Rows> by_shard;
  for (const auto& [shard, places] :
       Deal(client_.plan(), rows.table(), {rows.ids().data(), size})) {
    proto::Rows& own = by_shard[shard];
    Pick(rows.ids().data(), 1, places, *own.mutable_ids());
    Pick(rows.values().data(), width, places, *own.mutable_values());
    Pick(rows.stamps().data(), 1, places, *own.mutable_stamps());
    Pick(rows.state().data(), state_width, places, *own.mutable_state());
  }
  for (const auto& [shard, places] : Deal(client_.plan(), rows.table(), rows.counted_ids())) {
    proto::Rows& own = by_shard[shard];
    Pick(rows.counted_ids().data(), 1, places, *own.mutable_counted_ids());
    Pick(rows.counted_stamps().data(), 1, places, *own.mutable_counted_stamps());
    Pick(rows.counts().data(), 1, places, *own.mutable_counts());
  }
  for (auto& [shard, own] : by_shard) {
    own.set_table(rows.table());
    proto::ShardRequest& request = RoomFor(shard, own.ByteSizeLong());
    request.mutable_load()->mutable_rows()->Add(std::move(own));
  }
  return bytes_ >= kUploadBatchBytes ? Flush() : absl::OkStatus();
}

absl::Status RowBatch::Flush() {
  for (ShardRequests& each : requests_) {
    if (each.empty()) each.push_back(envelope_);
  }
  bytes_ = 0;
  return client_.Call(std::exchange(requests_, Client::Requests(filled_.size()))).status();
}

proto::ShardRequest& RowBatch::RoomFor(uint32_t shard, size_t size) {
  if (requests_[shard].empty() || filled_[shard] >= kChunkBytes) {
    proto::ShardRequest& request = requests_[shard].emplace_back(envelope_);
    if (request.has_push()) request.mutable_push()->set_rows_before(counts_[shard]);
    filled_[shard] = 0;
  }
  filled_[shard] += size;
  bytes_ += size;
  ++counts_[shard];
  return requests_[shard].back();
}

void RowQuery::Add(uint32_t table, absl::Span<const int64_t> ids, float* out) {
  const size_t width = plan_.tables[table].options.width;
  for (const auto& [shard, places] : Deal(plan_, table, ids)) {
    Asked& asked = asked_[shard].emplace_back(
        Asked{table, std::vector<int64_t>(places.size()), std::vector<float*>(places.size())});
    for (size_t i = 0; i < places.size(); ++i) {
      asked.ids[i] = ids[places[i]];
      asked.places[i] = out + places[i] * width;
    }
  }
  ids_ += ids.size();
  answer_bytes_ += ids.size() * width * sizeof(float);
}

void RowQuery::AddTo(uint32_t shard, proto::ShardRequest& request) const {
  for (const Asked& asked : asked_[shard]) {
    proto::StepRows& rows = *request.add_rows();
    rows.set_table(asked.table);
    rows.mutable_ids()->Add(asked.ids.begin(), asked.ids.end());
  }
}

absl::Status RowQuery::Take(const Client::Replies& replies) const {
  for (uint32_t shard = 0; shard < plan_.shards; ++shard) {
    const auto wrong = [=] {
      return Invalid("shard ", shard, " sent other rows than it was asked for");
    };
    auto asked = asked_[shard].begin();
    size_t taken = 0;
    for (const proto::ShardReply& reply : replies[shard]) {
      for (const proto::StepRows& rows : reply.rows()) {
        if (asked == asked_[shard].end() || asked->table != rows.table()) return wrong();
        const size_t row_bytes = sizeof(float) * plan_.tables[rows.table()].options.width;
        const size_t size = rows.values().size() / row_bytes;
        if (size > asked->ids.size() - taken || size * row_bytes != rows.values().size())
          return wrong();
        Scatter(rows.values(), row_bytes, asked->places.data() + taken);
        taken += size;
        if (taken < asked->ids.size()) continue;
        ++asked;
        taken = 0;
      }
    }
    if (asked != asked_[shard].end()) return wrong();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RowScan>> ScanShards(std::shared_ptr<Client> client,
                                                    const std::vector<uint32_t>& shards,
                                                    const proto::ShardRequest::Scan& request) {
  auto scan = std::make_unique<ShardScan>(std::move(client), request);
  GRADWIRE_RETURN_IF_ERROR(scan->Begin(shards));
  return scan;
}

}  // namespace gradwire
