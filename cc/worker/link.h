#ifndef GRADWIRE_CC_WORKER_LINK_H_
#define GRADWIRE_CC_WORKER_LINK_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/server/push.h"

namespace gradwire {

// Joins a Worker to the Shard that updates its parameters. Each function does
// what Shard's of the same name does.
class Link {
 public:
  virtual ~Link() = default;

  // Whether the shard can reach the worker's tensors. If so it is handed every
  // replica, and sums, updates, broadcasts and clears in one pass. If not, each
  // push has one gradient and one weight, and the worker does the rest.
  virtual bool SharesMemory() const = 0;

  virtual absl::StatusOr<ParameterId> Declare(std::string name) = 0;
  virtual absl::StatusOr<PushReport> Prepare(const Push& push) = 0;
  virtual absl::Status Commit(double scale) = 0;
  virtual void Abort() = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_LINK_H_
