#ifndef GRADWIRE_CC_RPC_FILE_LEASES_H_
#define GRADWIRE_CC_RPC_FILE_LEASES_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/env.h"

namespace gradwire {

// The locks that a file server keeps for its callers. Each is a lock of this machine's, so it keeps
// local processes out too, and lapses kLeaseTime after its last renewal. The file names its latest
// holder, so that one whose lease has lapsed, or whose server has restarted, can go on if nobody
// else has had the lock since. Paths are this machine's. Safe for concurrent use.
class FileLeases : public std::enable_shared_from_this<FileLeases> {
 public:
  explicit FileLeases(Env& env) : env_(env) {}

  // Returns 0 if `holder` now has the lock. If another has a lease, it returns a number that
  // changes with each renewal. Returns Unavailable if a process of this machine has the lock.
  absl::StatusOr<uint64_t> Take(const std::string& path, uint64_t holder);

  // Returns Aborted if another has had the lock since `holder`.
  absl::Status Check(const std::string& path, uint64_t holder);

  // Gives `holder` its lease again, if Check allows that.
  absl::Status Retake(const std::string& path, uint64_t holder);

  // Renews the lease and waits for kHoldTime, but ends the lease as soon as its holder `has_gone`.
  // Returns false if there is none.
  bool Hold(uint64_t holder, absl::FunctionRef<bool()> has_gone);

  // Ends the lease for good.
  void Release(uint64_t holder);

  bool IsEmpty();

 private:
  struct File;
  struct Lease {
    std::shared_ptr<File> file;
    uint64_t renewal = 0;
  };

  uint64_t Renew(uint64_t holder) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndUnlessRenewed(uint64_t holder, uint64_t renewal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Grant(uint64_t holder, std::shared_ptr<File> file);

  Env& env_;
  // It is never held while waiting for the disk, since a timer takes it.
  absl::Mutex mutex_;
  std::map<uint64_t, Lease> by_holder_ ABSL_GUARDED_BY(mutex_);
  uint64_t renewals_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_FILE_LEASES_H_
