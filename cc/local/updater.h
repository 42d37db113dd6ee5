#ifndef GRADWIRE_CC_LOCAL_UPDATER_H_
#define GRADWIRE_CC_LOCAL_UPDATER_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/local/push.h"

namespace gradwire {

// What a Worker has its parameters updated by: a shard in the same memory, or an
// exchange with other workers. The functions are those of FusedShard. Not safe for concurrent use.
class Updater {
 public:
  virtual ~Updater() = default;

  // Whether it takes every replica, and sums, updates, broadcasts and clears by
  // itself. If not, each push has one gradient and one weight, and the worker
  // does the rest.
  virtual bool Fuses() const = 0;

  virtual absl::StatusOr<PushReport> Prepare(const Push& push) = 0;
  virtual absl::Status Commit(double scale) = 0;
  virtual void Abort() = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_UPDATER_H_
