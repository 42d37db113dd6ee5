#ifndef GRADWIRE_CC_TABLE_ROW_INDEX_H_
#define GRADWIRE_CC_TABLE_ROW_INDEX_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cc/kernels/sum_rows.h"
#include "cc/table/id_hash.h"
#include "cc/table/slab.h"

namespace gradwire {

// What a table knows of one id: where its row is, or how often it has been seen without one.
struct RowEntry {
  static constexpr uint32_t kCounted = 1U << 31;

  static RowEntry WithRow(int64_t id, uint32_t stamp, uint32_t slot) {
    return {id, stamp, slot + 1};
  }
  static RowEntry Counted(int64_t id, uint32_t stamp, uint32_t count) {
    return {id, stamp, kCounted | count};
  }

  bool has_row() const { return what < kCounted; }
  uint32_t slot() const { return what - 1; }
  uint32_t count() const { return what - kCounted; }

  int64_t id;
  // The last step that it was in.
  uint32_t stamp;
  // 0 where the index has no entry.
  uint32_t what;
};

// Finds a table's entries by extendible hashing (Fagin et al., 1979). It grows by splitting one
// page of 4 KiB, so it never stops to move them all. Each `hash` is that of the id. An entry stays
// where it is until the next Add or Purge. Only its const functions are safe for concurrent use.
class RowIndex {
 public:
  // The most that an entry costs, just after the pages have split.
  static constexpr size_t kBytesPerEntry = 40;

  explicit RowIndex(const IdHash& hash);

  void Prefetch(uint64_t hash) const {
    PrefetchLine(PageOf(hash) + HomeOf(hash));
    PrefetchLine(PageOf(hash) + HomeOf(hash) + kLineEntries);
  }

  // Returns null if there is none.
  RowEntry* Find(uint64_t hash, int64_t id) const {
    RowEntry& entry = Probe(PageOf(hash), hash, id);
    return entry.what != 0 ? &entry : nullptr;
  }

  // The id must be new. Throws for want of memory, and then changes nothing.
  void Add(uint64_t hash, const RowEntry& entry);

  // Removes the entries that `drops` accepts from one page, and from the next at the next call.
  void Purge(absl::FunctionRef<bool(const RowEntry&)> drops);

  void ForEach(absl::FunctionRef<void(const RowEntry&)> visit) const;

  size_t size() const { return size_; }
  size_t bytes() const { return pages_.size() * sizeof(Entries) + 4 * directory_.size(); }

 private:
  static constexpr size_t kPageEntries = 256;
  static constexpr size_t kLineEntries = 4;
  using Entries = std::array<RowEntry, kPageEntries>;

  struct Page {
    // How many of their first bits its hashes share.
    int depth = 0;
    uint32_t size = 0;
  };

  // The lowest bits choose the bucket, the next a line of the cache in a page, and the highest the
  // page.
  static size_t HomeOf(uint64_t hash) { return hash / kBuckets * kLineEntries % kPageEntries; }
  size_t PrefixOf(uint64_t hash) const { return hash >> 1 >> (63 - depth_); }
  RowEntry* PageOf(uint64_t hash) const {
    return entries_.At<RowEntry>(directory_[PrefixOf(hash)]);
  }

  static RowEntry& Probe(RowEntry* page, uint64_t hash, int64_t id) {
    size_t at = HomeOf(hash);
    while (page[at].what != 0 && page[at].id != id) at = (at + 1) % kPageEntries;
    return page[at];
  }

  void Place(uint64_t hash, const RowEntry& entry);
  Entries Empty(uint32_t page);
  void Split(uint64_t hash);

  const IdHash hash_;
  Slab entries_{sizeof(Entries)};
  std::vector<Page> pages_;
  // The page for each value of a hash's first `depth_` bits.
  std::vector<uint32_t> directory_;
  int depth_ = 0;
  size_t size_ = 0;
  uint32_t purged_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_ROW_INDEX_H_
