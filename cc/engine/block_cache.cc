#include "cc/engine/block_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <iterator>

namespace gradwire {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kSmallPage = 4096;
// On huge pages, arrays whose sizes are powers of two would otherwise fight for the same cache
// sets.
constexpr size_t kStagger = 17 * kLine;

constexpr size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Addresses that cannot be written use no memory.
void* Reserve(void* at, size_t bytes, int flags = 0) {
  return mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

}  // namespace

BlockCache::BlockCache(size_t room) : mapping_(Reserve(nullptr, RoundUp(room, kPage) + kPage)) {
  if (mapping_ == MAP_FAILED) return;
  const auto address = reinterpret_cast<uintptr_t>(mapping_);
  start_ = static_cast<char*>(mapping_) + (RoundUp(address, kPage) - address);
  room_ = RoundUp(room, kPage);
  AddGap(0, room_);
}

BlockCache::~BlockCache() {
  if (mapping_ != MAP_FAILED) munmap(mapping_, room_ + kPage);
}

void* BlockCache::Allocate(size_t bytes) {
  if (bytes > room_) return nullptr;
  const size_t size = RoundUp(bytes, kLine) + kStagger;
  const auto best = gaps_by_size_.lower_bound({size, 0});
  if (best == gaps_by_size_.end()) return nullptr;
  const size_t offset = best->second;
  const size_t end = RoundUp(offset + size, kPage) / kPage;
  if (const size_t have = pages_.size(); end > have) {
    // The system refuses here what it would refuse to malloc.
    if (mprotect(start_ + have * kPage, (end - have) * kPage, PROT_READ | PROT_WRITE) != 0)
      return nullptr;
    pages_.resize(end);
  }
  if (const size_t gap = RemoveGap(gaps_.find(offset)); gap > size)
    AddGap(offset + size, gap - size);
  blocks_[offset] = size;
  used_bytes_ += size;
  for (size_t i = offset / kPage; i < end; ++i) {
    if (pages_[i].blocks++ == 0) ++busy_pages_;
    if (std::exchange(pages_[i].is_kept, true)) continue;
    ++kept_pages_;
    ++fresh_pages_;
  }
  // Gaps that are too small for what is asked must not add up. A little slack spares a batch that
  // repeats from giving pages back only to take them again.
  peak_pages_ = std::max(peak_pages_, busy_pages_);
  KeepAtMost(std::max(peak_pages_, last_peak_pages_) * 33 / 32);
  return start_ + offset;
}

void BlockCache::Free(void* block) {
  size_t offset = static_cast<char*>(block) - start_;
  size_t size = blocks_.extract(offset).mapped();
  used_bytes_ -= size;
  for (size_t i = offset / kPage; i * kPage < offset + size; ++i) {
    if (--pages_[i].blocks == 0) --busy_pages_;
  }
  if (const auto next = gaps_.find(offset + size); next != gaps_.end()) size += RemoveGap(next);
  if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
    if (const auto last = std::prev(next); last->first + last->second == offset) {
      offset = last->first;
      size += RemoveGap(last);
    }
  }
  AddGap(offset, size);
  KeepAtMost(busy_pages_ + most_idle_pages_);
}

void BlockCache::SetLimit(size_t bytes) {
  most_idle_pages_ = RoundUp(std::min(bytes, room_), kPage) / kPage;
  Advise();
  KeepAtMost(busy_pages_ + most_idle_pages_);
}

void BlockCache::Age() { last_peak_pages_ = std::exchange(peak_pages_, busy_pages_); }

void BlockCache::Release() {
  KeepAtMost(busy_pages_);
  peak_pages_ = last_peak_pages_ = busy_pages_;
  // Only a new mapping ends the charge that a strict system has made for writable pages.
  size_t needed = pages_.size();
  while (needed > 0 && pages_[needed - 1].blocks == 0) --needed;
  if (needed < pages_.size() &&
      Reserve(start_ + needed * kPage, (pages_.size() - needed) * kPage, MAP_FIXED) != MAP_FAILED) {
    pages_.resize(needed);
    Advise();
  }
  for (const auto& [offset, size] : gaps_) {
    const size_t first = RoundUp(offset, kSmallPage);
    const size_t end = std::min((offset + size) / kSmallPage * kSmallPage, pages_.size() * kPage);
    if (first < end) madvise(start_ + first, end - first, MADV_DONTNEED);
  }
}

// The system would otherwise fill the page around each block that outlives the cache.
void BlockCache::Advise() const {
  madvise(start_, room_, most_idle_pages_ > 0 ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void BlockCache::AddGap(size_t offset, size_t size) {
  gaps_.emplace(offset, size);
  gaps_by_size_.emplace(size, offset);
}

size_t BlockCache::RemoveGap(std::map<size_t, size_t>::iterator gap) {
  const auto [offset, size] = *gap;
  gaps_by_size_.erase({size, offset});
  gaps_.erase(gap);
  return size;
}

// The last pages go first, since the largest gap is there, and that is the last to be chosen.
void BlockCache::KeepAtMost(size_t pages) {
  for (size_t i = pages_.size(); kept_pages_ > pages;) {
    Page& page = pages_[--i];
    if (page.blocks > 0 || !std::exchange(page.is_kept, false)) continue;
    madvise(start_ + i * kPage, kPage, MADV_DONTNEED);
    --kept_pages_;
  }
}

}  // namespace gradwire
