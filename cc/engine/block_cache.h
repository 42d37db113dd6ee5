#ifndef GRADWIRE_CC_ENGINE_BLOCK_CACHE_H_
#define GRADWIRE_CC_ENGINE_BLOCK_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace gradwire {

// Cuts blocks of any size from one range of huge pages, and keeps the pages when the blocks are
// freed. Free neighbours join, so memory that has served one size can serve any other. It never
// keeps much more than it has had in use at once, of late. Not safe for concurrent use.
class BlockCache {
 public:
  static constexpr size_t kPage = size_t{2} << 20;

  // Reserves `room` bytes of addresses, and no memory. If the system refuses, it has no room.
  explicit BlockCache(size_t room);
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache();

  // Returns a block that is aligned to 64 bytes, or null if there is no room for it.
  void* Allocate(size_t bytes);
  void Free(void* block);

  // Whether an address is in its range. Any thread may ask.
  bool Holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start_) < room_;
  }

  // Sets the most that it keeps in pages which no block uses, rounded up to a page. That is 0 at
  // first.
  void SetLimit(size_t bytes);

  // Forgets how much was in use before the last call, so that one large peak is not kept for good.
  void Age();

  // Gives all that is free back to the system, even within the pages that blocks use.
  void Release();

  size_t used_bytes() const { return used_bytes_; }
  size_t idle_bytes() const { return (kept_pages_ - busy_pages_) * kPage; }
  // Those of all the pages that it has ever had to take from the system.
  size_t fresh_bytes() const { return fresh_pages_ * kPage; }

 private:
  struct Page {
    uint32_t blocks = 0;
    bool is_kept = false;
  };

  void AddGap(size_t offset, size_t size);
  size_t RemoveGap(std::map<size_t, size_t>::iterator gap);
  void Advise() const;
  void KeepAtMost(size_t pages);

  void* mapping_;
  char* start_ = nullptr;
  size_t room_ = 0;
  size_t most_idle_pages_ = 0;
  // The sizes of the blocks and of the gaps between them, by offset.
  absl::flat_hash_map<size_t, size_t> blocks_;
  std::map<size_t, size_t> gaps_;
  std::set<std::pair<size_t, size_t>> gaps_by_size_;
  // Those that may be written.
  std::vector<Page> pages_;
  size_t used_bytes_ = 0;
  size_t busy_pages_ = 0;
  // Since the last call of Age, and before it.
  size_t peak_pages_ = 0;
  size_t last_peak_pages_ = 0;
  size_t kept_pages_ = 0;
  size_t fresh_pages_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ENGINE_BLOCK_CACHE_H_
