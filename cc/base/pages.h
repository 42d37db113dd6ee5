#ifndef GRADWIRE_CC_BASE_PAGES_H_
#define GRADWIRE_CC_BASE_PAGES_H_

#include <cstddef>

namespace gradwire {

// Memory that a job keeps for long, and that must not stay with the process afterwards. malloc
// would keep it for the thread that happened to take it, and the next job runs on other threads.

// Aligned to 64 bytes. Throws std::bad_alloc.
void* NewPages(size_t bytes);

// Frees what NewPages has returned, and gives its whole pages back to the system.
void DeletePages(void* memory, size_t bytes);

// Asks for huge pages under new memory that is about to be filled. Faulting
// it in 4 KiB at a time can take longer than filling it.
void PreferHugePages(void* memory, size_t size);

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_PAGES_H_
