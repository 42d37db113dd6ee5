#include "cc/table/row_store.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/kernels/sum_rows.h"
#include "cc/optim/row_kernel.h"
#include "cc/table/table_proto.h"

namespace gradwire {
namespace {

// So many ids have their entries fetched together, and then their rows.
constexpr size_t kBatch = 256;

}  // namespace

RowStore::RowStore(TableOptions options, const proto::TableState& saved)
    : options_(std::move(options)),
      width_(options_.width),
      hash_(options_),
      index_(hash_),
      census_(options_.evict_after, saved.steps(), saved.horizon()),
      weights_(width_ * sizeof(float)) {}

void RowStore::Read(absl::Span<const int64_t> ids, float* out) const {
  const absl::ReaderMutexLock lock(&mutex_);
  std::array<uint64_t, kBatch> hashes;
  std::array<const float*, kBatch + kRowsAhead> rows{};
  for (size_t first = 0; first < ids.size(); first += kBatch) {
    const absl::Span<const int64_t> batch = ids.subspan(first, kBatch);
    for (size_t i = 0; i < batch.size(); ++i) index_.Prefetch(hashes[i] = hash_(batch[i]));
    for (size_t i = 0; i < batch.size(); ++i) {
      const RowEntry* const entry = index_.Find(hashes[i], batch[i]);
      const bool has_row = entry != nullptr && entry->has_row() && census_.IsLiving(*entry);
      rows[i] = has_row ? weights_.At<float>(entry->slot()) : nullptr;
    }
    for (size_t i = 0; i < batch.size(); ++i, out += width_) {
      if (rows[i + kRowsAhead] != nullptr) PrefetchRow(rows[i + kRowsAhead], width_);
      rows[i] != nullptr ? void(std::copy_n(rows[i], width_, out)) : hash_.Start(hashes[i], out);
    }
  }
}

void RowStore::UseOptimizer(const Optimizer& optimizer, uint64_t owner) {
  std::string kind = StateKindOf(optimizer);
  const absl::MutexLock lock(&mutex_);
  if (owner_ != owner && state_width_ > 0) earlier_owners_.push_back(owner_);
  if (std::exchange(owner_, owner) == owner && kind == state_kind_) return;
  for (uint32_t slot = 0; !watches_.empty() && slot < slots_; ++slot) BeforeChange(slot);
  Slab state(optimizer.RowStateWidth(width_) * sizeof(float));
  state.Reserve(slots_);
  state_ = std::move(state);
  state_width_ = optimizer.RowStateWidth(width_);
  state_kind_ = std::move(kind);
  ++edits_;
}

bool RowStore::HasLostStateOf(uint64_t owner) const {
  const absl::ReaderMutexLock lock(&mutex_);
  return absl::c_linear_search(earlier_owners_, owner);
}

void RowStore::Update(const Optimizer& optimizer, int64_t count, double rate,
                      absl::Span<const int64_t> ids, const float* gradients) {
  const absl::MutexLock lock(&mutex_);
  const bool had_room = refused_ == 0;
  census_.BeginStep();
  std::array<uint64_t, kBatch> hashes;
  std::array<RowJob, kBatch> jobs;
  for (size_t first = 0; first < ids.size(); first += kBatch) {
    const absl::Span<const int64_t> batch = ids.subspan(first, kBatch);
    for (size_t i = 0; i < batch.size(); ++i) index_.Prefetch(hashes[i] = hash_(batch[i]));
    size_t size = 0;
    for (size_t i = 0; i < batch.size(); ++i, gradients += width_) {
      if (const std::optional<uint32_t> slot = Touch(hashes[i], batch[i]))
        jobs[size++] = {gradients, weights_.At<float>(*slot), state_.At<float>(*slot)};
    }
    RunRowJobs(optimizer, count, rate, width_, {jobs.data(), size});
  }
  census_.Evict();
  if (had_room && refused_ > 0) {
    Env::System().Warn(absl::StrCat("The table ", Quoted(options_.name),
                                    " has reached its memory limit. New ids keep their starting "
                                    "values until eviction makes room."));
  }
}

std::optional<uint32_t> RowStore::Touch(uint64_t hash, int64_t id) {
  const uint32_t bucket = IdHash::BucketOf(hash);
  RowEntry* entry = index_.Find(hash, id);
  if (entry != nullptr && !census_.IsLiving(*entry)) entry = nullptr;
  if (entry != nullptr && entry->has_row()) {
    census_.Restamp(bucket, *entry);
    BeforeChange(entry->slot());
    return entry->slot();
  }
  const auto needed = static_cast<uint32_t>(options_.admit_after);
  const uint32_t seen = std::min((entry != nullptr ? entry->count() : 0) + 1, needed);
  if (seen == needed && HasRoom(bucket, /*with_row=*/true)) {
    const uint32_t slot = PutRow(hash, id, census_.steps());
    hash_.Start(hash, weights_.At<float>(slot));
    return slot;
  }
  const bool counts = entry != nullptr || (needed > 1 && HasRoom(bucket, /*with_row=*/false));
  if (counts) Put(hash, RowEntry::Counted(id, census_.steps(), seen));
  if (!counts || seen == needed) ++refused_;
  return std::nullopt;
}

bool RowStore::HasRoom(uint32_t bucket, bool with_row) const {
  return options_.max_bytes == 0 || census_.InBucket(bucket, with_row) < Quota(with_row);
}

// By bucket, so that the number of shards changes nothing.
int64_t RowStore::Quota(bool with_row) const {
  const int64_t bytes = options_.max_bytes / kBuckets;
  const int64_t for_counts = options_.admit_after > 1 ? bytes / 8 : 0;
  const size_t each =
      RowIndex::kBytesPerEntry + (with_row ? (width_ + state_width_) * sizeof(float) : 0);
  return (with_row ? bytes - for_counts : for_counts) / static_cast<int64_t>(each);
}

uint32_t RowStore::PutRow(uint64_t hash, int64_t id, uint32_t stamp) {
  const bool at_limit = options_.max_bytes != 0 && slots_ >= Quota(/*with_row=*/true) * kBuckets;
  while (at_limit && free_slots_.empty() && slots_ > census_.Total(/*with_rows=*/true)) Purge();
  uint32_t slot = slots_;
  if (free_slots_.empty()) {
    if (slots_ + 2 == RowEntry::kCounted)
      throw std::length_error("one process holds fewer than 2^31 rows of a table");
    weights_.Reserve(slots_ + 1);
    state_.Reserve(slots_ + 1);
    ++slots_;
  } else {
    slot = free_slots_.back();
    free_slots_.pop_back();
    std::fill_n(state_.At<float>(slot), state_width_, 0.0F);
  }
  Put(hash, RowEntry::WithRow(id, stamp, slot));
  return slot;
}

void RowStore::Put(uint64_t hash, const RowEntry& entry) {
  const uint32_t bucket = IdHash::BucketOf(hash);
  if (RowEntry* const old = index_.Find(hash, entry.id)) {
    if (census_.IsLiving(*old)) census_.Remove(bucket, *old);
    Free(std::exchange(*old, entry));
  } else {
    // Each new entry pays for taking back a few dead ones, so no step goes through them all.
    const size_t living = census_.Total(true) + census_.Total(false);
    if (index_.size() > living + living / 16) Purge();
    index_.Add(hash, entry);
  }
  census_.Add(bucket, entry);
}

void RowStore::Free(const RowEntry& entry) {
  if (!entry.has_row()) return;
  BeforeChange(entry.slot());
  free_slots_.push_back(entry.slot());
}

void RowStore::Purge() {
  index_.Purge([this](const RowEntry& entry) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (!census_.IsLiving(entry)) Free(entry);
    return !census_.IsLiving(entry);
  });
}

void RowStore::BeforeChange(uint32_t slot) {
  for (Watch* const watch : watches_) {
    if (slot >= watch->unread.size() || !watch->unread[slot]) continue;
    std::vector<float>& copy = watch->copies[slot];
    copy.resize(width_ + state_width_);
    std::copy_n(state_.At<float>(slot), state_width_,
                std::copy_n(weights_.At<float>(slot), width_, copy.data()));
    watch->unread[slot] = false;
  }
}

absl::Status RowStore::Load(const proto::Rows& rows) {
  const absl::MutexLock lock(&mutex_);
  const auto is_past = [steps = census_.steps()](uint32_t stamp) { return stamp <= steps; };
  if (!HasSizes(rows, width_, rows.state().empty() ? 0 : state_width_) ||
      !absl::c_all_of(rows.stamps(), is_past) || !absl::c_all_of(rows.counted_stamps(), is_past))
    return AboutTable(options_.name, Invalid("some rows do not fit it"));
  ++edits_;
  for (const int64_t id : rows.ids()) index_.Prefetch(hash_(id));
  for (int i = 0; i < rows.ids_size(); ++i) {
    if (!Takes(rows.ids(i), rows.stamps(i))) continue;
    const uint32_t slot = PutRow(hash_(rows.ids(i)), rows.ids(i), rows.stamps(i));
    std::copy_n(rows.values().data() + i * width_, width_, weights_.At<float>(slot));
    if (!rows.state().empty())
      std::copy_n(rows.state().data() + i * state_width_, state_width_, state_.At<float>(slot));
  }
  for (int i = 0; i < rows.counted_ids_size(); ++i) {
    const RowEntry entry =
        RowEntry::Counted(rows.counted_ids(i), rows.counted_stamps(i), rows.counts(i));
    if (Takes(entry.id, entry.stamp)) Put(hash_(entry.id), entry);
  }
  return absl::OkStatus();
}

bool RowStore::Takes(int64_t id, uint32_t stamp) const {
  const RowEntry* const own = index_.Find(hash_(id), id);
  return stamp >= census_.horizon() && (own == nullptr || own->stamp <= stamp);
}

proto::TableState RowStore::State() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return Describe();
}

proto::TableState RowStore::Describe() const {
  proto::TableState state;
  *state.mutable_spec() = TableToProto(options_);
  state.set_steps(census_.steps());
  state.set_horizon(census_.horizon());
  state.set_state_kind(state_kind_);
  state.set_state_width(state_width_);
  state.set_rows(census_.Total(/*with_rows=*/true));
  state.set_counted(census_.Total(/*with_rows=*/false));
  state.set_refused(refused_);
  state.set_bytes(index_.bytes() + slots_ * (width_ + state_width_) * sizeof(float));
  return state;
}

uint64_t RowStore::edits() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return edits_;
}

uint64_t RowStore::owner() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return owner_;
}

}  // namespace gradwire
