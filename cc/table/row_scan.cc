#include "cc/table/row_scan.h"

#include <algorithm>
#include <deque>

#include "absl/algorithm/container.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/kernels/sum_rows.h"

namespace gradwire {

// One store's part of a StoreScan.
class RowSnapshot {
 public:
  RowSnapshot(const StoreScan::Table& table, bool with_state)
      : number_(table.number), store_(table.store), with_state_(with_state) {
    RowStore& store = *store_;
    const absl::MutexLock lock(&store.mutex_);
    state_ = store.Describe();
    watch_.unread.resize(store.slots_);
    const uint64_t least =
        std::max<uint64_t>(state_.horizon(), table.since ? uint64_t{*table.since} + 1 : 0);
    store.index_.ForEach([&](const RowEntry& entry) {
      if (entry.stamp < least || (!with_state && !entry.has_row())) return;
      entries_.push_back(entry);
      if (entry.has_row()) watch_.unread[entry.slot()] = true;
    });
    store.watches_.push_back(&watch_);
  }
  RowSnapshot(const RowSnapshot&) = delete;
  RowSnapshot& operator=(const RowSnapshot&) = delete;

  ~RowSnapshot() {
    const absl::MutexLock lock(&store_->mutex_);
    store_->watches_.erase(absl::c_find(store_->watches_, &watch_));
  }

  const proto::TableState& state() const { return state_; }
  uint64_t blocks() const { return (entries_.size() + BlockSize() - 1) / BlockSize(); }

  absl::StatusOr<proto::Rows> Block(uint64_t number, bool only_ids) {
    const size_t first = number * BlockSize();
    const size_t end = std::min(first + BlockSize(), entries_.size());
    if (first < released_ && !only_ids) return Invalid("those rows have been read already");
    proto::Rows rows;
    rows.set_table(number_);
    std::vector<uint32_t> slots;
    for (size_t i = first; i < end; ++i) {
      const RowEntry& entry = entries_[i];
      if (entry.has_row()) {
        rows.add_ids(entry.id);
        rows.add_stamps(entry.stamp);
        slots.push_back(entry.slot());
      } else {
        rows.add_counted_ids(entry.id);
        rows.add_counted_stamps(entry.stamp);
        rows.add_counts(entry.count());
      }
    }
    if (!only_ids) AddValues(first, slots, rows);
    return rows;
  }

 private:
  size_t StateWidth() const { return with_state_ ? state_.state_width() : 0; }
  size_t BlockSize() const { return (size_t{1} << 18) / (store_->width_ + StateWidth() + 4) + 1; }

  void AddValues(size_t first, absl::Span<const uint32_t> slots, proto::Rows& rows) {
    const RowStore& store = *store_;
    rows.mutable_values()->Reserve(static_cast<int>(slots.size() * store.width_));
    rows.mutable_state()->Reserve(static_cast<int>(slots.size() * StateWidth()));
    // Only a writer changes the watch, besides this.
    const absl::ReaderMutexLock lock(&store.mutex_);
    for (; released_ < first; ++released_) {
      if (!entries_[released_].has_row()) continue;
      watch_.unread[entries_[released_].slot()] = false;
      watch_.copies.erase(entries_[released_].slot());
    }
    for (size_t i = 0; i < slots.size(); ++i) {
      if (i + kRowsAhead < slots.size()) {
        PrefetchRow(store.weights_.At<float>(slots[i + kRowsAhead]), store.width_);
        PrefetchRow(store.state_.At<float>(slots[i + kRowsAhead]), StateWidth());
      }
      const bool is_same = watch_.unread[slots[i]];
      const float* const values =
          is_same ? store.weights_.At<float>(slots[i]) : watch_.copies.at(slots[i]).data();
      const float* const state = is_same ? store.state_.At<float>(slots[i]) : values + store.width_;
      rows.mutable_values()->Add(values, values + store.width_);
      rows.mutable_state()->Add(state, state + StateWidth());
    }
  }

  const uint32_t number_;
  const std::shared_ptr<RowStore> store_;
  const bool with_state_;
  proto::TableState state_;
  // Unlike a vector, it never has twice the room.
  std::deque<RowEntry> entries_;
  size_t released_ = 0;
  RowStore::Watch watch_;
};

absl::Status RowScan::ForEach(absl::FunctionRef<absl::Status(proto::Rows& rows)> visit,
                              bool only_ids) {
  for (uint64_t number = 0; number < blocks_; ++number) {
    GRADWIRE_ASSIGN_OR_RETURN(proto::Rows rows, Block(number, only_ids));
    GRADWIRE_RETURN_IF_ERROR(visit(rows));
  }
  return absl::OkStatus();
}

StoreScan::StoreScan(const std::vector<Table>& tables, bool with_state) {
  for (const Table& table : tables) {
    snapshots_.push_back(std::make_unique<RowSnapshot>(table, with_state));
    tables_.push_back(snapshots_.back()->state());
    blocks_ += snapshots_.back()->blocks();
  }
}

StoreScan::~StoreScan() = default;

absl::StatusOr<proto::Rows> StoreScan::Block(uint64_t number, bool only_ids) {
  for (const auto& snapshot : snapshots_) {
    if (number < snapshot->blocks()) return snapshot->Block(number, only_ids);
    number -= snapshot->blocks();
  }
  return Invalid("the scan has no such block");
}

}  // namespace gradwire
