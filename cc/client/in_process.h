#ifndef GRADWIRE_CC_CLIENT_IN_PROCESS_H_
#define GRADWIRE_CC_CLIENT_IN_PROCESS_H_

#include <vector>

#include "cc/client/cluster.h"

namespace gradwire {

// Returns the Cluster of each worker of a job that runs in this process. Each
// worker needs a thread of its own; with more of them than cores, first call
// at::set_num_threads(1).
std::vector<Cluster> InProcessCluster(int workers, int shards = 1);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_IN_PROCESS_H_
