#include "cc/table/slab.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <new>

#include "absl/numeric/bits.h"
#include "cc/base/pages.h"

namespace gradwire {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLeastChunk = 16 * kHugePage;
// MADV_COLLAPSE, which older headers lack and older kernels refuse.
constexpr int kCollapse = 25;

size_t NextSkew() {
  static std::atomic<size_t> slabs = 0;
  return ++slabs * 317 * 4096 % kHugePage;
}

// `bytes` must be a number of huge pages, and the memory starts at one.
char* MapAligned(size_t bytes) {
  size_t room = bytes + kHugePage;
  void* const mapped = mmap(nullptr, room, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  void* first = mapped;
  char* const aligned = static_cast<char*>(std::align(kHugePage, bytes, first, room));
  if (aligned != mapped) munmap(mapped, aligned - static_cast<char*>(mapped));
  munmap(aligned + bytes, room - bytes);
  return aligned;
}

}  // namespace

Slab::Slab(size_t item_bytes)
    : item_bytes_(std::max<size_t>(item_bytes, 1)),
      shift_(absl::bit_width((kLeastChunk - 1) / item_bytes_)),
      skipped_(NextSkew() / item_bytes_) {}

void Slab::Unmap::operator()(char* chunk) const { munmap(chunk, bytes); }

void Slab::Grow(size_t count) {
  const size_t bytes = ((item_bytes_ << shift_) + kHugePage - 1) / kHugePage * kHugePage;
  while (chunks_.size() << shift_ < skipped_ + count) {
    std::unique_ptr<char, Unmap> chunk(MapAligned(bytes), Unmap{bytes});
    is_large_ ? PreferHugePages(chunk.get(), bytes)
              : void(madvise(chunk.get(), bytes, MADV_NOHUGEPAGE));
    chunks_.push_back(std::move(chunk));
  }
  // A small table must not cost a huge page. But the first rows of a large one are the busiest.
  const size_t most_if_small = 2 * kHugePage / item_bytes_ - skipped_;
  if (!is_large_ && count > most_if_small) {
    is_large_ = true;
    for (const auto& chunk : chunks_) PreferHugePages(chunk.get(), bytes);
    madvise(chunks_[0].get(), 2 * kHugePage, kCollapse);
  }
  reserved_ = is_large_ ? (chunks_.size() << shift_) - skipped_ : most_if_small;
}

}  // namespace gradwire
