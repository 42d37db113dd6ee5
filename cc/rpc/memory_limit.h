#ifndef GRADWIRE_CC_RPC_MEMORY_LIMIT_H_
#define GRADWIRE_CC_RPC_MEMORY_LIMIT_H_

#include <string>

namespace gradwire {

// Returns the most bytes that this process can hold: the least of the machine's memory, of its
// limits on address space and data, and of the limit of its cgroup and of each one above that.
// /proc and /sys are looked for under `root`.
double MemoryLimit(const std::string& root = "/");

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_MEMORY_LIMIT_H_
