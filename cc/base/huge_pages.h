#ifndef GRADWIRE_CC_BASE_HUGE_PAGES_H_
#define GRADWIRE_CC_BASE_HUGE_PAGES_H_

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace gradwire {

// Asks for huge pages under new memory that is about to be filled. Faulting
// it in 4 KiB at a time can take longer than filling it.
inline void PreferHugePages(void* memory, size_t size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, memory, size) == nullptr) return;
  // It is only a hint, so a refusal changes nothing.
  madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_HUGE_PAGES_H_
