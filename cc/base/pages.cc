#include "cc/base/pages.h"

#include <sys/mman.h>

#include <memory>
#include <new>

namespace gradwire {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr size_t kPageBytes = 4096;

}  // namespace

// Not by mmap, since a process may have only so many mappings.
void* NewPages(size_t bytes) { return ::operator new(bytes, kAlignment); }

void DeletePages(void* memory, size_t bytes) {
  if (void* first = memory; std::align(kPageBytes, kPageBytes, first, bytes) != nullptr)
    madvise(first, bytes / kPageBytes * kPageBytes, MADV_DONTNEED);
  ::operator delete(memory, kAlignment);
}

void PreferHugePages(void* memory, size_t size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, memory, size) == nullptr) return;
  // It is only a hint, so a refusal changes nothing.
  madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace gradwire
