#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_COUNTING_NETWORK_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_COUNTING_NETWORK_H_

#include <atomic>
#include <cstdint>

#include "cc/client/cluster.h"

namespace gradwire::bench {

// Has the worker add to `messages` its votes and its calls of shards: every request and every
// reply. The counter must outlive the worker.
void CountMessages(Cluster& cluster, std::atomic<uint64_t>& messages);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_COUNTING_NETWORK_H_
