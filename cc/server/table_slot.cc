#include "cc/server/table_slot.h"

#include <array>
#include <stdexcept>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/table/id_hash.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

std::shared_ptr<RowStore> NewStore(const Plan::Table& table, const proto::TableState& saved) {
  auto store = std::make_shared<RowStore>(table.options, saved);
  store->UseOptimizer(table.optimizer, /*owner=*/0);
  return store;
}

}  // namespace

TableSlot::TableSlot(const Plan& plan, uint32_t table, uint32_t shard)
    : plan_(plan),
      number_(table),
      shard_(shard),
      table_(plan.tables[table]),
      store_(NewStore(table_, {})) {}

void TableSlot::Restore(const proto::TableState& saved) {
  const absl::MutexLock lock(&mutex_);
  if (!restored_) store_ = NewStore(table_, saved);
  restored_ = true;
}

std::shared_ptr<RowStore> TableSlot::store() const {
  const absl::MutexLock lock(&mutex_);
  return store_;
}

void TableSlot::SkipTo(uint64_t version) {
  const absl::MutexLock lock(&mutex_);
  version_ = version;
}

void TableSlot::Measure(const Commitment& commitment, proto::ShardReply& reply) const {
  if (!Rate(commitment)) return;
  (*reply.mutable_table_sums())[number_] =
      SquareSums(Sum(commitment), plan_.Weight(commitment.decision.members()));
}

void TableSlot::Apply(const Commitment& commitment) {
  const proto::Decision& decision = commitment.decision;
  const absl::MutexLock lock(&mutex_);
  if (torn_) {
    throw std::runtime_error(absl::StrCat("update ", version_, " of the table \"",
                                          table_.options.name,
                                          "\" failed half way, probably for want of memory"));
  }
  if (version_ >= decision.version()) return;
  version_ = decision.version();
  last_sums_.reset();
  const std::optional<double> rate = Rate(commitment);
  if (!rate) return;
  torn_ = true;
  const RowSet sum = Sum(commitment);
  const double weight = plan_.Weight(decision.members());
  if (plan_.terms.shards_measure && !plan_.shards_clip()) last_sums_ = SquareSums(sum, weight);
  Optimizer optimizer = table_.optimizer;
  optimizer.rescale *= weight * (decision.has_clip_factor() ? decision.clip_factor() : 1);
  store_->Update(optimizer, commitment.update_count, *rate, sum.Ids(), sum.Values());
  torn_ = false;
}

void TableSlot::AddLastSums(proto::ShardReply& reply) const {
  const absl::MutexLock lock(&mutex_);
  if (last_sums_) (*reply.mutable_table_sums())[number_] = *last_sums_;
}

std::optional<double> TableSlot::Rate(const Commitment& commitment) const {
  for (const auto& push : commitment.pushes) {
    if (const auto found = push->rates.find(table_.tensor); found != push->rates.end())
      return found->second;
  }
  return std::nullopt;
}

// In the order of rank. Within a bucket, the ids then have the same order on any number of shards.
RowSet TableSlot::Sum(const Commitment& commitment) const {
  std::vector<RowSet> terms;
  for (const auto& push : commitment.pushes) {
    const auto found = push->rows.find(number_);
    if (found == push->rows.end()) continue;
    for (const auto& [place, rows] : found->second) terms.push_back(rows);
  }
  return RowSet::Sum(terms, table_.options.width);
}

proto::BucketSums TableSlot::SquareSums(const RowSet& sum, double weight) const {
  const IdHash hash(table_.options);
  const size_t width = table_.options.width;
  std::array<double, kBuckets> all{};
  float* row = sum.Values();
  for (const int64_t id : sum.Ids()) {
    all[IdHash::BucketOf(hash(id))] += SquareSum(Reals(row, width));
    row += width;
  }
  proto::BucketSums own;
  for (uint32_t bucket = 0; bucket < kBuckets; ++bucket) {
    if (plan_.ShardOf(number_, bucket) == shard_) own.add_sums(weight * weight * all[bucket]);
  }
  return own;
}

}  // namespace gradwire
